// The cell of a table [groups, bins, 2 labels] that a row falls in.
#pragma once

#include <math.h>

#include "common/fixed_point.h"

namespace fairsel {

struct BinnedRows {
  int64_t size;
  Array scores;
  bool scores_are_logits;
  Array labels;
  GroupIds groups;
  int64_t bins;

  FAIRSEL_INLINE int64_t cells() const { return groups.count * bins * 2; }
};

struct BinsOutput {
  int64_t* counts;
  double* score_sums;
};

struct BinnedRow {
  int64_t cell;  // -1 for a row with a bad value.
  Fixed score;
};

template <typename T>
FAIRSEL_INLINE BinnedRow bin_row(const BinnedRows& rows, const T* scores, int64_t row) {
  const double stored = widen(scores[row]);
  const double score = rows.scores_are_logits ? 1 / (1 + exp(-stored)) : stored;
  const int64_t label = integer_at(rows.labels, row);
  const int64_t group = rows.groups.index_of(integer_at(rows.groups.ids, row));
  if (!(score >= 0 && score <= 1 && in_range(label, 2) && in_range(group, rows.groups.count))) {
    return {-1, 0};
  }
  const int64_t bin = lesser(static_cast<int64_t>(score * rows.bins), rows.bins - 1);
  return {(group * rows.bins + bin) * 2 + label, to_fixed(score)};
}

}  // namespace fairsel
