// Work on torch's current stream, with each call checked.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "common/context.h"
#include "common/scalars.h"

namespace fairsel::cuda {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next call would report it again.
  throw std::runtime_error(std::string("fairsel_fast: CUDA error: ") + cudaGetErrorString(status));
}

// Some kernels fit in 80 registers, and so more blocks, without a spill on this architecture alone.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
inline constexpr bool kOnHopper = true;
#else
inline constexpr bool kOnHopper = false;
#endif

// Enough blocks to fill any card many times over. Kernels that may need more stride over the grid.
constexpr int64_t kMaxBlocks = 8192;

inline int64_t blocks_for(int64_t items, int64_t per_block) {
  return lesser(ceil_div(items, per_block), kMaxBlocks);
}

__device__ __forceinline__ int64_t grid_thread() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ int64_t grid_threads() { return int64_t{gridDim.x} * blockDim.x; }

class Stream {
 public:
  // Python holds torch's device guard, which restores the caller's device afterwards.
  explicit Stream(const Context& context) : context_(context) {
    check(cudaSetDevice(context.device));
  }

  cudaStream_t handle() const { return static_cast<cudaStream_t>(context_.stream); }

  template <typename... Parameters, typename... Arguments>
  void launch(void (*kernel)(Parameters...), int64_t blocks, int threads,
              Arguments... arguments) const {
    if (blocks > INT32_MAX) throw std::length_error("fairsel_fast: too many CUDA blocks");
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(blocks));
    config.blockDim = dim3(threads);
    config.stream = handle();
    check(cudaLaunchKernelEx(&config, kernel, arguments...));
  }

  // torch frees it when the call returns, and lends it again only to later work on this stream.
  template <typename T>
  T* scratch(int64_t count) const {
    return context_.scratch<T>(count);
  }

  template <typename T>
  T* zero(T* values, int64_t count) const {
    check(cudaMemsetAsync(values, 0, count * sizeof(T), handle()));
    return values;
  }

  template <typename T>
  T* zeros(int64_t count) const {
    return zero(scratch<T>(count), count);
  }

  // Waits for the stream, so the training path must not call it.
  template <typename T>
  T read(const T* on_device) const {
    T value;
    check(cudaMemcpyAsync(&value, on_device, sizeof(T), cudaMemcpyDeviceToHost, handle()));
    check(cudaStreamSynchronize(handle()));
    return value;
  }

 private:
  const Context& context_;
};

}  // namespace fairsel::cuda
