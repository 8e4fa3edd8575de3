// The arithmetic of the scan over sorted rows, and the outputs of the coverage ops.
//
// Note [Ties in one pass]
// Tied rows enter together, so a row's accuracy is not known until its run ends. Rather than look
// ahead, a tally leaves its rows pending. When a row of a later run arrives, the tally still holds
// the counts at the end of the earlier run, and settles all its pending rows at that accuracy.
// The gap needs no such care: it changes only at a predicted positive, and each value holds from
// the start of that row's run to the start of the next one's, which within a run is no rows at all.
#pragma once

#include "common/fixed_point.h"
#include "common/ranking.h"

namespace fairsel {

struct AreasOutput {
  // [groups + 1, 2]. For a group: its accuracy area and precision coverage. In the last row: the
  // accuracy area, and the integral of the gap over coverage.
  double* areas;
  int64_t* counts;  // [groups, kOutcomes]
};

struct AreasInput {
  int64_t size;
  int64_t groups;
  int64_t unknown_group;  // The index of the group that takes no part in the gap, or -1.
  int32_t min_count;
};

struct CurvesOutput {
  double* confidence;  // [points]
  int64_t* counts;     // [groups, kOutcomes, points], of the rows accepted at each point.
};

// The number of rows that the curve's point (from 0) accepts.
template <typename Sorted>
FAIRSEL_INLINE int64_t accepted_at(const Sorted& sorted, int64_t size, int64_t point,
                                   int64_t points) {
  return run_end(sorted, ceil_div((point + 1) * size, points) - 1, size);
}

// All ones or all zeros: a choice that the compiler will not turn into a branch.
FAIRSEL_INLINE int32_t mask_if(bool condition) { return -static_cast<int32_t>(condition); }

struct alignas(16) AccuracyTally {
  int32_t seen;
  int32_t right;
  int32_t settled;  // The rows seen before the run of the latest row.
  int32_t run;      // Where that run starts.

  FAIRSEL_INLINE FixedSum pending_area() const {
    return weighted(fixed_ratio(right, seen), seen - settled);
  }

  // Counts a row of the run that starts at `row_run`, and returns the area that this settles.
  FAIRSEL_INLINE FixedSum add_row(int32_t row_run, uint32_t tag) {
    const int32_t closed = (seen - settled) & mask_if(run != row_run);
    const FixedSum area = weighted(fixed_ratio(right, seen), closed);
    settled += closed;
    run = row_run;
    seen += 1;
    right += tag & kRight;
    return area;
  }
};

constexpr Fixed kUndefined = -1;

// A row predicted positive, and where its run starts.
struct alignas(8) Positive {
  int32_t run;
  uint32_t tag;
};

struct alignas(8) PrecisionTally {
  int32_t positives;
  int32_t right;

  FAIRSEL_INLINE Fixed precision(int32_t min_count) const {
    return positives >= min_count ? fixed_ratio(right, positives) : kUndefined;
  }
};

// A group's tallies from its counts by outcome, which lie `stride` apart.
template <typename Count>
FAIRSEL_INLINE PrecisionTally precision_tally(const Count* counts, int64_t stride) {
  const int32_t right = counts[(kPositive | kRight) * stride];
  return {right + static_cast<int32_t>(counts[kPositive * stride]), right};
}

template <typename Count>
FAIRSEL_INLINE AccuracyTally accuracy_tally(const Count* counts, int64_t stride) {
  const PrecisionTally positive = precision_tally(counts, stride);
  const int32_t right_negatives = counts[kRight * stride];
  const int32_t seen = positive.positives + right_negatives + static_cast<int32_t>(counts[0]);
  return {seen, positive.right + right_negatives, seen, 0};
}

// The highest and lowest defined precision of some groups. kUndefined is the least signed value
// and the greatest unsigned one, so it loses both comparisons without a branch.
//
// A scan keeps these in a binary tree over the groups: the root is node 1, the children of node i
// are 2i and 2i + 1, and group g is node tree_leaves(groups) + g.
struct alignas(16) Extremes {
  Fixed highest;
  uint64_t lowest;

  FAIRSEL_INLINE static Extremes of(Fixed precision) {
    return {precision, static_cast<uint64_t>(precision)};
  }
  FAIRSEL_INLINE Extremes with(Extremes other) const {
    return {greater(highest, other.highest), lesser(lowest, other.lowest)};
  }
  // 0 while fewer than two groups are defined.
  FAIRSEL_INLINE Fixed gap() const { return highest - static_cast<Fixed>(lowest); }
};

FAIRSEL_INLINE int64_t tree_leaves(int64_t groups) {
  int64_t leaves = 1;
  while (leaves < groups) leaves *= 2;
  return leaves;
}

// One row of AreasOutput::areas. `defined_rows` lie at or below the first defined precision.
FAIRSEL_INLINE void write_group_areas(double* out, FixedSum area, int64_t group_rows,
                                      int64_t defined_rows, int64_t rows) {
  out[0] = to_double(area) / group_rows;
  out[1] = static_cast<double>(defined_rows) / rows;
}

FAIRSEL_INLINE void write_overall_areas(double* out, FixedSum area, FixedSum gap, int64_t rows) {
  out[0] = to_double(area) / rows;
  out[1] = to_double(gap) / rows;
}

}  // namespace fairsel
