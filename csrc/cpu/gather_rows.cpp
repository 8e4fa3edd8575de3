// torch gathers a vector on one thread, and waits for each cache miss in turn.
#include "common/backend.h"
#include "cpu/huge_pages.h"
#include "cpu/parallel.h"

namespace fairsel {

template <>
void Backend<Cpu>::gather_rows(const Context& context, const Gather& gather) {
  using namespace cpu;
  constexpr int64_t kAhead = 48;
  const int threads = threads_for(context, gather.size, 1 << 15);
  visit_integers(gather.column, [&](const auto* column) {
    prefer_huge_pages(gather.out, gather.size * sizeof(*column));
    parallel_for(threads, threads, [&](int64_t part, int) {
      const Gather own = gather;  // A copy, which no write of bytes can change.
      const auto [begin, end] = part_of(own.size, part, threads);
      for (int64_t place = begin; place < end; ++place) {
        __builtin_prefetch(column + own.row_at(lesser(place + kAhead, end - 1)));
        own.copy(column, place);
      }
    });
  });
}

}  // namespace fairsel
