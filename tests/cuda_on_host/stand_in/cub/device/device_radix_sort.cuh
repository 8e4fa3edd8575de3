// Takes the place of CUB's sort. It keeps the same contract and gives no more: it is stable, looks
// only at the bits asked for, and leaves its result in whichever buffer Current() names.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace cub {

template <typename T>
class DoubleBuffer {
 public:
  DoubleBuffer(T* current, T* alternate) : current_(current), alternate_(alternate) {}
  T* Current() const { return current_; }

  void reorder(const std::vector<int>& order) {
    for (size_t i = 0; i < order.size(); ++i) alternate_[i] = current_[order[i]];
    std::swap(current_, alternate_);
  }

 private:
  T* current_;
  T* alternate_;
};

class DeviceRadixSort {
 public:
  template <typename Key, typename Value>
  static cudaError_t SortPairs(void* memory, size_t& bytes, DoubleBuffer<Key>& keys,
                               DoubleBuffer<Value>& values, int size, int begin_bit, int end_bit,
                               cudaStream_t) {
    constexpr int kBits = 8 * sizeof(Key);
    if (begin_bit < 0 || begin_bit >= end_bit || end_bit > kBits) return "illegal range of bits";
    bytes = 256;
    if (!memory) return cudaSuccess;
    std::memset(memory, 0, bytes);  // So that the sanitizer checks that it is there.
    const auto bits = [&](int i) {
      return keys.Current()[i] << (kBits - end_bit) >> (kBits - end_bit + begin_bit);
    };
    std::vector<int> order(size);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return bits(a) < bits(b); });
    keys.reorder(order);
    values.reorder(order);
    return cudaSuccess;
  }
};

}  // namespace cub
