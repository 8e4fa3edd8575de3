// Sorted rows cut into one segment for each thread, with the counts that a scan of each starts
// from.
#pragma once

#include <vector>

#include "cpu/parallel.h"
#include "cpu/sort_rows.h"

namespace fairsel::cpu {

struct Segments {
  int threads;
  int64_t tags;
  std::vector<int64_t> starts;  // Of each segment, and then the number of rows. No run is split.
  std::vector<int32_t> counts;  // [segments + 1, tags], of the rows before each start.

  int64_t size() const { return starts.size() - 1; }
  int32_t* counts_before(int64_t segment) { return counts.data() + segment * tags; }
};

template <typename Sorted>
Segments cut_segments(const Context& context, Sorted sorted, int64_t rows, int64_t groups) {
  const int threads = threads_for(context, rows, kParallelRows);
  // Each segment keeps some state for every group, which must stay small beside the rows.
  const int64_t size = greater<int64_t>(lesser<int64_t>(rows / groups / 32, threads), 1);
  const int64_t tags = groups * kOutcomes;
  Segments segments{threads, tags, {}, std::vector<int32_t>((size + 1) * tags)};
  for (int64_t s = 0; s < size; ++s) {
    segments.starts.push_back(run_start(sorted, part_of(rows, s, size).begin));
  }
  segments.starts.push_back(rows);
  parallel_for(threads, size, [&](int64_t s, int) {
    const RowRange range{segments.starts[s], segments.starts[s + 1]};
    loops().count_tags(sorted.tags, range, tags, segments.counts_before(s + 1));
  });
  for (int64_t i = tags; i < (size + 1) * tags; ++i)
    segments.counts[i] += segments.counts[i - tags];
  return segments;
}

}  // namespace fairsel::cpu
