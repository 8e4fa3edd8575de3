// How the regularizer's kernels walk rows of features: in 16-byte packets, a team of lanes to a
// row.
#pragma once

#include <type_traits>

#include "common/sufficiency.h"
#include "cuda/stream.cuh"
#include "cuda/warp.cuh"

namespace fairsel::cuda {

template <typename T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Packet {
  T values[kCount];
};

// Packet number `index` of a row.
template <int kCount, typename T>
__device__ __forceinline__ Packet<T, kCount> load_packet(const T* row, int64_t index) {
  return reinterpret_cast<const Packet<T, kCount>*>(row)[index];
}

template <int kCount, typename T>
__device__ __forceinline__ void store_packet(const RealOf<T> (&values)[kCount], T* row,
                                             int64_t index) {
  Packet<T, kCount> packet;
#pragma unroll
  for (int i = 0; i < kCount; ++i) narrow(values[i], packet.values[i]);
  reinterpret_cast<Packet<T, kCount>*>(row)[index] = packet;
}

template <typename T, int kElements>
struct Layout {
  using Element = T;
  using Real = RealOf<T>;
  static constexpr int kCount = kElements;  // In a packet of features.
};

// Calls use(Layout): 16-byte packets if every row starts on such a boundary, or else single
// elements.
template <typename Use>
void with_layout(const SufficiencyBatch& batch, const void* output, Use use) {
  const uintptr_t addresses = reinterpret_cast<uintptr_t>(batch.features.data) |
                              reinterpret_cast<uintptr_t>(batch.parameters.weight) |
                              reinterpret_cast<uintptr_t>(batch.parameters.classifier_weight) |
                              reinterpret_cast<uintptr_t>(output);
  visit_floats(batch.features, [&](const auto* features) {
    using T = std::decay_t<decltype(*features)>;
    constexpr int kCount = 16 / sizeof(T);
    addresses % 16 == 0 && batch.width % kCount == 0 ? use(Layout<T, kCount>{})
                                                     : use(Layout<T, 1>{});
  });
}

constexpr int kRowThreads = 256;

// The lanes that share a row, up to a whole block. A row costs a wait for its ids, however wide it
// is, so small teams with many packets each keep more bytes in flight. But a small batch leaves the
// card idle, and its time is that of one team's chain of loads, so its rows are spread far wider.
inline int team_size(int64_t rows, int64_t packets) {
  const auto wants_more = [&](int lanes) {
    if (rows * lanes < 1 << 15) return packets >= 2 * lanes;
    return lanes < kWarp && packets >= (rows * lanes < 1 << 17 ? 4 : 24) * lanes;
  };
  int lanes = 4;
  while (lanes < kRowThreads && wants_more(lanes)) lanes *= 2;
  return lanes;
}

}  // namespace fairsel::cuda
