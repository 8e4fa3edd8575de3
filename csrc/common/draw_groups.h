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
  const void* uniforms;  // [rows], or null to draw nothing.
  int64_t* drawn;        // [rows]
};

// The number of running sums of the probabilities, the last aside, that are at most `uniform`.
template <typename Real>
FAIRSEL_INLINE int64_t group_at(const Real* running_sums, int64_t num_groups, Real uniform) {
  int64_t first = 0;
  for (int64_t size = num_groups; size > 1; size -= size / 2) {
    first += (running_sums[first + size / 2 - 1] <= uniform) * (size / 2);
  }
  return first;
}

}  // namespace fairsel
