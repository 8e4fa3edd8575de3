// The one sort, carrying each row's index where it otherwise carries its group. It works in the
// outputs themselves, so it needs no other memory that grows with the rows.
#include <algorithm>

#include "common/backend.h"
#include "cpu/parallel.h"
#include "cpu/sort_rows.h"

namespace fairsel {
namespace cpu {
namespace {

// A long bucket is split by swaps, which may reorder its ties.
template <typename Record>
void restore_ties(Columns<Record> sorted, int64_t size) {
  for (int64_t row = 1; row < size; ++row) {
    if ((sorted.keys[row] == sorted.keys[row - 1]) & (sorted.tags[row] < sorted.tags[row - 1])) {
      const int64_t end = run_end(sorted, row, size);
      std::sort(sorted.tags + run_start(sorted, row), sorted.tags + end);
      row = end;
    }
  }
}

template <typename Record>
bool rank(const Context& context, const ScoredRows& rows, RankOutput out) {
  const Columns<Record> sorted{static_cast<typename Record::Key*>(out.confidence),
                               reinterpret_cast<uint32_t*>(out.order)};
  prefer_huge_pages(sorted.keys, rows.size * sizeof(*sorted.keys));
  prefer_huge_pages(sorted.tags, rows.size * sizeof(*sorted.tags));
  prefer_huge_pages(out.flags, rows.size);
  return sort_rows(context, rows, sorted, [&](RowRange bucket) {
    const int64_t size = bucket.end - bucket.begin;
    if (size > kSortedRows) restore_ties(sorted.from(bucket.begin), size);
    coverage_loops<Record>().write_ranks(sorted.from(bucket.begin), size, out.flags + bucket.begin);
  });
}

}  // namespace
}  // namespace cpu

template <>
bool Backend<Cpu>::rank_rows(const Context& context, const ScoredRows& rows, RankOutput out) {
  return rows.has_wide_keys() ? cpu::rank<WideRecord>(context, rows, out)
                              : cpu::rank<NarrowRecord>(context, rows, out);
}

}  // namespace fairsel
