// What a kernel borrows from torch for one call: threads, a stream and memory.
#pragma once

#include <cstdint>
#include <functional>

namespace fairsel {

struct Context {
  int threads;
  int device;
  void* stream;
  // Uninitialised memory on the device, alive until the call returns. It may throw.
  std::function<void*(int64_t bytes)> allocate;

  template <typename T>
  T* scratch(int64_t count) const {
    return static_cast<T*>(allocate(count * static_cast<int64_t>(sizeof(T))));
  }
};

}  // namespace fairsel
