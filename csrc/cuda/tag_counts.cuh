// Tables [tags, pieces] of counts: first of the sorted rows in each piece, then of all rows so far.
#pragma once

#include "common/ranking.h"
#include "cuda/stream.cuh"
#include "cuda/warp.cuh"

namespace fairsel::cuda {

constexpr int kCountThreads = 256;

// The whole block adds the tags of rows [begin, end) to counts[tag * stride].
template <typename Sorted, typename Count>
__device__ void count_tags(Sorted sorted, int64_t begin, int64_t end, int64_t tags, Count* counts,
                           int64_t stride) {
  constexpr int kSharedTags = 4096;
  __shared__ uint32_t histogram[kSharedTags];
  if (tags > lesser<int64_t>(kSharedTags, end - begin)) {
    for (int64_t row = begin + threadIdx.x; row < end; row += kCountThreads) {
      atomicAdd(counts + sorted[row].tag() * stride, Count{1});
    }
    return;
  }
  // A thread clears the entries that it alone flushes below, so two calls need no barrier between.
  for (int tag = threadIdx.x; tag < tags; tag += kCountThreads) histogram[tag] = 0;
  __syncthreads();  // No count is added to an entry that is yet to be cleared.
#pragma unroll 4
  for (int64_t row = begin + threadIdx.x; row < end; row += kCountThreads) {
    atomicAdd(histogram + sorted[row].tag(), 1u);
  }
  __syncthreads();  // No entry is flushed before its last count.
  for (int tag = threadIdx.x; tag < tags; tag += kCountThreads) {
    if (histogram[tag]) atomicAdd(counts + tag * stride, Count{histogram[tag]});
  }
}

constexpr int kPrefixThreads = 512;

template <typename Count>
__global__ void __launch_bounds__(kPrefixThreads, 1)
    running_totals(Count* table, int64_t tags, int64_t pieces) {
  constexpr int kItems = 8;
  for (int64_t tag = blockIdx.x; tag < tags; tag += gridDim.x) {
    Count* counts = table + tag * pieces;
    Count carried = 0;
    for (int64_t tile = 0; tile < pieces; tile += kPrefixThreads * kItems) {
      const int64_t first = tile + threadIdx.x * kItems;
      Count through[kItems], sum = 0;
#pragma unroll
      for (int i = 0; i < kItems; ++i)
        through[i] = sum += first + i < pieces ? counts[first + i] : 0;
      const BlockPrefix<Count> prefix = block_prefix<kPrefixThreads>(sum);
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (first + i < pieces) counts[first + i] = carried + prefix.before + through[i];
      }
      carried += prefix.total;
    }
  }
}

// Replaces each count with the sum of it and those of earlier pieces.
template <typename Count>
void accumulate(const Stream& stream, Count* table, int64_t tags, int64_t pieces) {
  stream.launch(running_totals<Count>, blocks_for(tags, 1), kPrefixThreads, table, tags, pieces);
}

}  // namespace fairsel::cuda
