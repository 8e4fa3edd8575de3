// torch gathers a vector on one thread, and waits for each cache miss in turn.
#include "common/backend.h"
#include "cpu/huge_pages.h"
#include "cpu/parallel.h"

namespace fairsel {

template <>
void Backend<Cpu>::gather_rows(const Context& context, const Gather& gather) {
  using namespace cpu;
  constexpr int64_t kAhead = 128;
  const int threads = threads_for(context, gather.size, 1 << 15);
  visit_integers(gather.column, [&](const auto* column) {
    prefer_huge_pages(gather.out, gather.size * sizeof(*column));
    parallel_for(threads, threads, [&](int64_t part, int) {
      const Gather own = gather;  // A copy, which no write of bytes can change.
      const auto [begin, end] = part_of(own.size, part, threads);
      int64_t place = begin;
#pragma GCC unroll 4
      for (; place < end - kAhead; ++place) {
        // An address is only a hint here, so it need not be in range.
        const uintptr_t ahead = static_cast<uint32_t>(own.order[place + kAhead]) * sizeof(*column);
        __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(column) + ahead));
        own.copy(column, place);
      }
      for (; place < end; ++place) own.copy(column, place);
    });
  });
}

}  // namespace fairsel
