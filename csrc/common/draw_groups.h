// What the regularizer needs before a batch: the groups' frequencies, and a drawn group for each
// row.
#pragma once

#include "common/scalars.h"

namespace fairsel {

struct GroupDraw {
  int64_t rows;
  int64_t num_groups;
  bool is_double;         // The type of `probs` and `uniforms`, which are otherwise float.
  int64_t* counts;        // [num_groups], or null if `probs` is given.
  const int64_t* groups;  // [rows] to add to the counts, or null. Other ids are passed over.
  void* probs;  // [num_groups]. With counts it is written, from one more row in each group.
  const void* uniforms;   // [rows], or null to draw nothing.
  int64_t* drawn;         // [rows]
  const int64_t* labels;  // [rows], or null if no label is ignored.
  int64_t ignore_index;
};

// The group that a row adds to, or -1 if there is none.
FAIRSEL_INLINE int32_t counted_group(const GroupDraw& draw, int64_t row) {
  const bool unlabelled = draw.labels && draw.labels[row] == draw.ignore_index;
  return in_range(draw.groups[row], draw.num_groups) && !unlabelled ? draw.groups[row] : -1;
}

// A row draws the number of running sums of the probabilities, the last aside, that are at most its
// uniform. This is one step of that search, among `size` groups from `first` on.
template <typename Real>
FAIRSEL_INLINE int32_t upper_half_if_past(const Real* running_sums, int32_t first, int32_t size,
                                          Real uniform) {
  return first + (-int32_t(running_sums[first + size / 2 - 1] <= uniform) & size / 2);
}

}  // namespace fairsel
