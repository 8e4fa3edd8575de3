// The curves' counts: sort, find how many rows each point accepts, then count tags up to each.
#include <algorithm>
#include <vector>

#include "common/backend.h"
#include "cpu/segments.h"

namespace fairsel {
namespace cpu {
namespace {

template <typename Record>
std::vector<int32_t> accepted_rows(Columns<Record> sorted, int64_t size, int64_t points) {
  std::vector<int32_t> accepted;
  for (int64_t point = 0; point < points; ++point) {
    accepted.push_back(accepted_at(sorted, size, point, points));
  }
  for (int64_t end = 1; points == 0 && end <= size; ++end) {
    if (end == size || sorted[end].key() != sorted[end - 1].key()) accepted.push_back(end);
  }
  return accepted;
}

template <typename Record>
void scan_curves(const Context& context, const ScoredRows& rows, Columns<Record> sorted,
                 int64_t requested_points, const AllocateCurves& allocate) {
  const std::vector<int32_t> accepted = accepted_rows(sorted, rows.size, requested_points);
  const int64_t points = accepted.size();
  const CurvesOutput out = allocate(points);
  Segments segments = cut_segments(context, sorted, rows.size, rows.groups.count);
  const int64_t tags = segments.tags;
  // A copy to count in, with a gap so that two threads never write to one cache line.
  std::vector<int32_t> running(segments.size() * (tags + 64));

  parallel_for(segments.threads, segments.size(), [&](int64_t s, int) {
    int32_t* counts = running.data() + s * (tags + 64);
    std::copy_n(segments.counts_before(s), tags, counts);
    int64_t row = segments.starts[s];
    int64_t point = std::upper_bound(accepted.begin(), accepted.end(), row) - accepted.begin();
    for (; point < points && accepted[point] <= segments.starts[s + 1]; ++point) {
      loops().count_tags(sorted.tags, {row, accepted[point]}, tags, counts);
      row = accepted[point];
      out.confidence[point] = confidence_of(sorted[row - 1].key());
      for (int64_t tag = 0; tag < tags; ++tag) out.counts[tag * points + point] = counts[tag];
    }
  });
}

}  // namespace
}  // namespace cpu

template <>
bool Backend<Cpu>::coverage_curves(const Context& context, const ScoredRows& rows, int64_t points,
                                   const AllocateCurves& allocate) {
  return cpu::with_sorted_rows(context, rows, [&](auto sorted) {
    cpu::scan_curves(context, rows, sorted, points, allocate);
  });
}

}  // namespace fairsel
