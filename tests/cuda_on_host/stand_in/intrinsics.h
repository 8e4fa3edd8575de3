// What a kernel may call: barriers, warp collectives, atomics and bit counts.
#pragma once

#include <cstring>
#include <type_traits>

#include "scheduler.h"

namespace stand_in {

inline unsigned lane() { return threadIdx.x % kLanes; }

template <typename T>
uint64_t bits_of(T value) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(uint64_t));
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  return bits;
}

// A source outside the warp gives the lane its own value.
template <typename T>
T shuffle(unsigned mask, T value, unsigned source, Site site) {
  const uint64_t* values = meet_lanes(mask, bits_of(value), site);
  if (source < kLanes) std::memcpy(&value, values + source, sizeof(T));
  return value;
}

// The lanes that brought `wanted`. It runs often and reads no kernel's memory, so goes unchecked.
__attribute__((no_sanitize("address", "undefined"))) inline unsigned lanes_with(
    const uint64_t* values, uint64_t wanted) {
  unsigned lanes = 0;
  for (unsigned i = 0; i < kLanes; ++i) lanes |= unsigned{values[i] == wanted} << i;
  return lanes;
}

}  // namespace stand_in

inline void __syncthreads(stand_in::Site site = {}) { stand_in::meet_block(site); }

inline void __syncwarp(unsigned mask = ~0u, stand_in::Site site = {}) {
  stand_in::meet_lanes(mask, 0, site);
}

template <typename T>
T __shfl_sync(unsigned mask, T value, unsigned source, stand_in::Site site = {}) {
  return stand_in::shuffle(mask, value, source % stand_in::kLanes, site);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, stand_in::Site site = {}) {
  return stand_in::shuffle(mask, value, stand_in::lane() - distance, site);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, unsigned flipped, stand_in::Site site = {}) {
  return stand_in::shuffle(mask, value, stand_in::lane() ^ flipped, site);
}

inline unsigned __ballot_sync(unsigned mask, int vote, stand_in::Site site = {}) {
  return mask & stand_in::lanes_with(stand_in::meet_lanes(mask, vote != 0, site), 1);
}

template <typename T>
unsigned __match_any_sync(unsigned mask, T value, stand_in::Site site = {}) {
  const uint64_t bits = stand_in::bits_of(value);
  return mask & stand_in::lanes_with(stand_in::meet_lanes(mask, bits, site), bits);
}

// A thread is never interrupted, so plain updates are atomic.
template <typename T>
T atomicAdd(T* address, T value) {
  const T old = *address;
  *address = old + value;
  return old;
}

template <typename T>
T atomicOr(T* address, T value) {
  const T old = *address;
  *address = old | value;
  return old;
}

template <typename T>
T atomicCAS(T* address, T expected, T value) {
  const T old = *address;
  if (old == expected) *address = value;
  return old;
}

inline void __threadfence() {}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
