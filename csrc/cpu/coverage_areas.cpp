// Both areas: sort, count the rows before each thread's segment, then scan the segments in
// parallel.
#include <algorithm>
#include <vector>

#include "common/backend.h"
#include "cpu/ranked_segments.h"
#include "cpu/segments.h"

namespace fairsel {
namespace cpu {
namespace {

void start_from_counts(const int32_t* counts, SegmentScan& scan) {
  Extremes* leaves = scan.tree + scan.leaves;
  std::fill_n(leaves, scan.leaves, Extremes::of(kUndefined));
  for (int64_t group = 0; group < scan.groups; ++group) {
    scan.accuracy[group] = accuracy_tally(counts + group * kOutcomes, 1);
    scan.precision[group] = precision_tally(counts + group * kOutcomes, 1);
    scan.right_before += scan.accuracy[group].right;
    if (group != scan.unknown_group) {
      leaves[group] = Extremes::of(scan.precision[group].precision(scan.min_count));
    }
  }
  for (int64_t node = scan.leaves - 1; node > 0; --node) {
    scan.tree[node] = scan.tree[2 * node].with(scan.tree[2 * node + 1]);
  }
}

template <typename Sorted>
void scan_areas(AreasInput rows, Sorted sorted, Segments segments,
                void (*scan_segment)(Sorted, SegmentScan&), AreasOutput out) {
  const int64_t groups = rows.groups, leaves = tree_leaves(groups), size = segments.size();
  PerSegment<AccuracyTally> accuracy(size, groups);
  PerSegment<PrecisionTally> precision(size, groups);
  PerSegment<Extremes> trees(size, 2 * leaves);
  PerSegment<FixedSum> group_areas(size, groups);
  // Queues as long as the cache has room for, and no longer than the groups are on average.
  const int64_t queue_rows = std::clamp<int64_t>(
      std::min<int64_t>(rows.size / size, 1 << 16) / groups / 16 * 16, 4, kScanRows);
  PerSegment<uint32_t> queues(size, groups * queue_rows), queued(size, groups);
  std::vector<int32_t> defined_from(groups, rows.size);
  std::vector<SegmentScan> scans(size);

  parallel_for(segments.threads, size, [&](int64_t s, int) {
    SegmentScan scan{};
    scan.begin = segments.starts[s];
    scan.end = segments.starts[s + 1];
    scan.min_count = rows.min_count;
    scan.unknown_group = rows.unknown_group;
    scan.groups = groups;
    scan.leaves = leaves;
    scan.queue_rows = queue_rows;
    scan.queues = queues[s];
    scan.queued = queued[s];
    scan.accuracy = accuracy[s];
    scan.precision = precision[s];
    scan.tree = trees[s];
    scan.group_areas = group_areas[s];
    scan.defined_from = defined_from.data();
    start_from_counts(segments.counts_before(s), scan);
    scan_segment(sorted, scan);
    scans[s] = scan;
  });

  std::copy_n(segments.counts_before(size), segments.tags, out.counts);
  for (int64_t group = 0; group < groups; ++group) {
    FixedSum area = 0;
    for (int64_t s = 0; s < size; ++s) area += group_areas[s][group];
    write_group_areas(out.areas + 2 * group, area, accuracy[size - 1][group].seen,
                      rows.size - defined_from[group], rows.size);
  }
  FixedSum accuracy_area = 0, gap_area = 0;
  for (const SegmentScan& scan : scans) {
    accuracy_area += scan.accuracy_area;
    gap_area += scan.gap_area;
  }
  write_overall_areas(out.areas + 2 * groups, accuracy_area, gap_area, rows.size);
}

// The rows of no group become a group of their own, after the last.
Segments segments_of(const Context& context, const RankedRows& rows) {
  const RankedSegments cut(context, rows);
  const double* const counts = cut.counts_before(false);
  const int64_t none = rows.num_groups * kOutcomes, tags = none + kOutcomes;
  Segments segments{cut.threads(), tags, cut.bounds(), {counts, counts + (cut.size() + 1) * tags}};
  for (int64_t s = 0; s <= cut.size(); ++s) {
    int32_t* const before = segments.counts_before(s);
    for (int64_t tag = 0; tag < none; ++tag) before[none + tag % kOutcomes] -= before[tag];
  }
  return segments;
}

template <typename Record>
void scan_sorted(const Context& context, AreasInput rows, Columns<Record> sorted, AreasOutput out) {
  scan_areas(rows, sorted, cut_segments(context, sorted, rows.size, rows.groups),
             coverage_loops<Record>().scan, out);
}

}  // namespace
}  // namespace cpu

template <>
bool Backend<Cpu>::coverage_areas(const Context& context, const ScoredRows& rows, int32_t min_count,
                                  AreasOutput out) {
  const AreasInput input{rows.size, rows.groups.count, rows.unknown_group, min_count};
  return cpu::with_sorted_rows(context, rows,
                               [&](auto sorted) { cpu::scan_sorted(context, input, sorted, out); });
}

template <>
void Backend<Cpu>::ranked_areas(const Context& context, const RankedRecords& ranked,
                                int32_t min_count, AreasOutput out) {
  const RankedRows& rows = ranked.rows;
  cpu::scan_areas({rows.size, rows.num_groups + 1, rows.num_groups, min_count}, rows,
                  cpu::segments_of(context, rows), cpu::loops().scan_ranked_rows, out);
}

}  // namespace fairsel
