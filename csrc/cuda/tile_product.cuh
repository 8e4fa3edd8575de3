// The exact form with many heads of one logit is a matrix product. A block takes a tile of rows,
// and meets the weights a square at a time in shared memory, so each load serves the whole tile.
#pragma once

#include "cuda/packets.cuh"

namespace fairsel::cuda {

constexpr int kWarpRows = 4;
constexpr int kTile = kRowThreads / kWarp * kWarpRows;
static_assert(kTile == kWarp);

inline bool tiles_pay(const SufficiencyBatch& batch) {
  return batch.exact() && batch.classes == 1 && batch.num_groups >= 12;
}

// Row `r` of this warp's, within its tile.
__device__ __forceinline__ int tile_row(int r) { return threadIdx.x / kWarp * kWarpRows + r; }

// What a sum runs over: the width, for the logits, or the heads, for the features' gradient.
enum class Along { kWidth, kHeads };

// Adds left(r, k) times a weight to sums[r], for every k. The lanes take the heads from `first` on
// where k runs along the width, and those columns where it runs along the heads. left() is called
// for one k in each lane. The whole block must call this together.
template <Along kAlong, typename Real, typename Left>
__device__ __forceinline__ void tile_product(const SufficiencyBatch& batch, int64_t first,
                                             Left left, Real (&sums)[kWarpRows]) {
  constexpr bool kByWidth = kAlong == Along::kWidth;
  __shared__ Real lefts[kTile][kTile], rights[kTile][kTile + 1];
  const int lane = lane_id();
  const int64_t heads = batch.outputs(), depth = kByWidth ? batch.width : heads;
  Real next_left[kWarpRows], next_right[kWarpRows];
  const auto fetch = [&](int64_t from) {
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      const int64_t head = (kByWidth ? first : from) + tile_row(r);
      const int64_t column = (kByWidth ? from : first) + lane;
      const bool exists = head < heads && column < batch.width;
      next_right[r] = exists ? batch.weight_of<Real>(batch.parameters, head)[column] : 0;
      next_left[r] = from + lane < depth ? left(r, from + lane) : 0;
    }
  };
  fetch(0);
  for (int64_t from = 0; from < depth; from += kTile) {
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      lefts[tile_row(r)][lane] = next_left[r];
      (kByWidth ? rights[lane][tile_row(r)] : rights[tile_row(r)][lane]) = next_right[r];
    }
    __syncthreads();  // Both squares are whole before they are multiplied.
    if (from + kTile < depth) fetch(from + kTile);
#pragma unroll 8
    for (int k = 0; k < kTile; ++k) {
#pragma unroll
      for (int r = 0; r < kWarpRows; ++r) {
        const Real factor = lefts[tile_row(r)][k];
        if (kByWidth || factor != 0) sums[r] += factor * rights[k][lane];  // A head may be NaN.
      }
    }
    __syncthreads();  // Every warp has read the squares before the next ones replace them.
  }
}

}  // namespace fairsel::cuda
