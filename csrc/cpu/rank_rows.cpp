// The one sort, carrying each row's index where it otherwise carries its group.
#include <algorithm>

#include "common/backend.h"
#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "cpu/sort_rows.h"

namespace fairsel {
namespace cpu {
namespace {

// As `write_rank`, for whole runs. With the last row apart, the loop vectorises.
template <typename Record>
void write_ranks(const Record* __restrict sorted, RowRange rows, RankOutput out) {
  if (rows.begin == rows.end) return;
  const int64_t last = rows.end - 1;
#pragma omp simd
  for (int64_t row = rows.begin; row < last; ++row) {
    const uint32_t tag = sorted[row].tag();
    out.order[row] = tag / kOutcomes;
    out.confidence[row] = confidence_of(sorted[row].key());
    out.flags[row] = tag % kOutcomes + (sorted[row + 1].key() != sorted[row].key()) * kEndsRun;
  }
  write_rank(sorted, last, rows.end, out);
}

// The sort nearly always leaves tied rows in their own order, but does not promise to.
void restore_ties(RowRange rows, RankOutput out) {
  uint32_t any_disorder = 0;  // Unlike the loop below, this one has no branch to mispredict.
  for (int64_t row = rows.begin; row + 1 < rows.end; ++row) {
    any_disorder |= !(out.flags[row] & kEndsRun) & (out.order[row + 1] < out.order[row]);
  }
  if (!any_disorder) return;
  for (int64_t begin = rows.begin, row = begin, disorder = 0; row < rows.end; ++row) {
    if (!(out.flags[row] & kEndsRun)) {
      disorder |= out.order[row + 1] < out.order[row];
      continue;
    }
    if (disorder) {
      uint32_t* tags = reinterpret_cast<uint32_t*>(out.order);
      for (int64_t i = begin; i <= row; ++i)
        tags[i] = tags[i] * kOutcomes + out.flags[i] % kOutcomes;
      std::sort(tags + begin, tags + row + 1);
      for (int64_t i = begin; i <= row; ++i) {
        out.flags[i] = tags[i] % kOutcomes + (i == row) * kEndsRun;
        tags[i] /= kOutcomes;
      }
    }
    begin = row + 1;
    disorder = 0;
  }
}

}  // namespace
}  // namespace cpu

template <>
bool Backend<Cpu>::rank_rows(const Context& context, const ScoredRows& rows, RankOutput out) {
  using namespace cpu;
  prefer_huge_pages(out.order, rows.size * sizeof(*out.order));
  prefer_huge_pages(out.confidence, rows.size * sizeof(*out.confidence));
  return with_sorted_rows(context, rows, [&](const auto* sorted) {
    const int threads = threads_for(context, rows.size, kParallelRows);
    parallel_for(threads, threads, [&](int64_t part, int) {
      const auto [begin, end] = part_of(rows.size, part, threads);
      const RowRange runs{run_start(sorted, begin), end < rows.size ? run_start(sorted, end) : end};
      write_ranks(sorted, runs, out);
      restore_ties(runs, out);
    });
  });
}

}  // namespace fairsel
