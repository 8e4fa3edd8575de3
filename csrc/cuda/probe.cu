#include <cuda_runtime.h>

#include "cuda/probe.h"

namespace fairsel::cuda {
namespace {

__global__ void do_nothing() {}

}  // namespace

std::string probe(int device) {
  cudaFuncAttributes attributes;
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, do_nothing);
  if (status == cudaSuccess) return "";
  cudaGetLastError();
  return cudaGetErrorString(status);
}

}  // namespace fairsel::cuda
