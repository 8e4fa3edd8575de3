#pragma once

#include <sys/mman.h>

#include <cstdint>

#include "common/context.h"
#include "common/scalars.h"

namespace fairsel::cpu {

constexpr uintptr_t kHugePage = 2 << 20;

// Fresh memory costs a fault for each page touched, and scattered writes miss the TLB.
inline void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  const uintptr_t address = reinterpret_cast<uintptr_t>(memory);
  const uintptr_t begin = (address + kHugePage - 1) & -kHugePage,
                  end = (address + bytes) & -kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Scratch that, if it is large, lies on huge pages from end to end.
inline void* huge_scratch(const Context& context, int64_t wanted) {
  if (wanted < int64_t{4 * kHugePage}) return context.allocate(wanted);
  const int64_t bytes = ceil_div(wanted, kHugePage) * kHugePage;
  const auto address = reinterpret_cast<uintptr_t>(context.allocate(bytes + kHugePage));
  void* aligned = reinterpret_cast<void*>((address + kHugePage - 1) & -kHugePage);
  prefer_huge_pages(aligned, bytes);
  return aligned;
}

}  // namespace fairsel::cpu
