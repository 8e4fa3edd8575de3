// Sums and lane masks within a warp and a block. Every thread of the warp or block must take part.
#pragma once

#include <cuda_runtime.h>

#include "common/fixed_point.h"

namespace fairsel::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

__device__ __forceinline__ int lane_id() { return threadIdx.x % kWarp; }
__device__ __forceinline__ unsigned lanes_below(int lane) { return (1u << lane) - 1; }
__device__ __forceinline__ unsigned lanes_up_to(int lane) { return (2u << lane) - 1; }
__device__ __forceinline__ int first_lane(unsigned lanes) { return __ffs(lanes) - 1; }
__device__ __forceinline__ int last_lane(unsigned lanes) { return 31 - __clz(lanes); }

// The sum over each aligned team of `lanes` lanes, a power of two. All its lanes get the same bits.
template <typename T>
__device__ __forceinline__ T warp_sum(T value, int lanes = kWarp) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    if (distance < lanes) value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

template <typename T>
struct BlockPrefix {
  T before;  // The sum over the threads before this one.
  T total;
};

template <int kThreads, typename T>
__device__ BlockPrefix<T> block_prefix(T value) {
  __shared__ T warp_totals[kThreads / kWarp];
  T through = value;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, through, distance);
    if (lane_id() >= distance) through += earlier;
  }
  const int own_warp = threadIdx.x / kWarp;
  if (lane_id() == kWarp - 1) warp_totals[own_warp] = through;
  __syncthreads();  // Every warp's total is written before any is read.
  BlockPrefix<T> prefix{through - value, 0};
  for (int warp = 0; warp < kThreads / kWarp; ++warp) {
    if (warp < own_warp) prefix.before += warp_totals[warp];
    prefix.total += warp_totals[warp];
  }
  __syncthreads();  // The totals are read before the next call overwrites them.
  return prefix;
}

// True in the last of the grid's blocks to call it, which then sees what the others wrote before.
// Clearing the ticket would cost a launch, so it may hold anything: it counts only under a mark,
// which the first block puts on and the last takes off. The mark's bits are those of an odd NaN.
__device__ __forceinline__ bool is_last_block(unsigned long long* ticket) {
  constexpr unsigned long long kMark = 0x7ff5'a3c9'7fa6'0000, kCount = 0xffff;
  __shared__ bool is_last;
  __threadfence();
  __syncthreads();  // Every thread's writes are out before the block takes its ticket.
  if (threadIdx.x == 0) {
    const unsigned long long found = atomicAdd(ticket, 0ull);
    if ((found & ~kCount) != kMark) atomicCAS(ticket, found, kMark);
    is_last = atomicAdd(ticket, 1ull) == kMark + gridDim.x - 1;
    if (is_last) *ticket = 0;
    __threadfence();
  }
  __syncthreads();  // The answer is written before it is read.
  return is_last;
}

// A FixedSum in two words that take integer atomics with no carry between them. It holds fewer
// than 2^32 additions.
struct AtomicSum {
  unsigned long long low;   // Of each addition's low 32 bits.
  unsigned long long high;  // Of the rest.

  __device__ __forceinline__ static AtomicSum of(FixedSum sum) {
    return {static_cast<uint32_t>(sum), static_cast<unsigned long long>(sum >> 32)};
  }
  __device__ __forceinline__ FixedSum value() const { return (FixedSum{high} << 32) + low; }

  __device__ __forceinline__ void add(FixedSum sum) {
    if (sum == 0) return;
    atomicAdd(&low, of(sum).low);
    atomicAdd(&high, of(sum).high);
  }

  __device__ __forceinline__ AtomicSum over_warp() const { return {warp_sum(low), warp_sum(high)}; }

  // Adds the sums of a whole warp.
  __device__ __forceinline__ void add_warp(FixedSum sum) {
    const AtomicSum total = of(sum).over_warp();
    if (lane_id() == 0) add(total.value());
  }
};

}  // namespace fairsel::cuda
