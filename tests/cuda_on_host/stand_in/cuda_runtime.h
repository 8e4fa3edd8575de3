// Takes the place of CUDA's header, so that g++ compiles csrc/cuda/*.cu as they are. Device memory
// is host memory, and all work is done by the time its call returns.
#pragma once

#include <cstring>
#include <string>

#include "intrinsics.h"
#include "scheduler.h"
#include "shared_memory.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)

using cudaStream_t = struct CUstream_st*;
using cudaError_t = std::string;  // An error is its own message.
constexpr char cudaSuccess[] = "";

enum cudaMemcpyKind { cudaMemcpyDeviceToHost };

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
};

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  return stand_in::run_grid(config->gridDim, config->blockDim, [&] { kernel(arguments...); });
}

inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  std::memset(to, byte, bytes);
  return cudaSuccess;
}

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

inline const char* cudaGetErrorString(const cudaError_t& error) { return error.c_str(); }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
