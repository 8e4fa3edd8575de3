// The ids of a tile of the regularizer's rows, field by field, so that loops over the rows
// vectorise.
#pragma once

#include "cpu/isa/loops.h"

namespace fairsel::cpu::FAIRSEL_ISA {

// As read_ids() gives them. Places past a short last tile count for nothing.
struct TileIds {
  int64_t first;
  int count;
  bool any_bad;
  int32_t labels[kTileRows], own[kTileRows], other[kTileRows], kept[kTileRows], labelled[kTileRows];

  FAIRSEL_INLINE void read(const SufficiencyBatch& batch, int64_t begin, int64_t end) {
    first = begin;
    count = lesser<int64_t>(kTileRows, end - begin);
    any_bad = false;
    if (count == kTileRows && read_if_all_kept(batch)) return;
    for (int r = 0; r < kTileRows; ++r) {
      const RowIds ids = r < count ? read_ids(batch, first + r) : RowIds{};
      any_bad |= ids.bad;
      labels[r] = ids.label;
      own[r] = ids.own;
      other[r] = ids.other;
      kept[r] = ids.kept;
      labelled[r] = ids.labelled;
    }
  }

 private:
  FAIRSEL_INLINE bool read_if_all_kept(const SufficiencyBatch& batch) {
    const int64_t *groups = batch.groups + first, *given_labels = batch.labels + first;
    const int64_t* others = batch.exact() ? groups : batch.other_groups + first;
    const int64_t last_group = batch.num_groups - 1,
                  last_label = greater<int64_t>(batch.classes - 1, 1);
    const int64_t ignored = batch.ignore_index;
    const int32_t classifies = batch.classifies();
    int64_t outside = 0;  // An id out of its range sets the sign bit.
#pragma omp simd reduction(| : outside)
    for (int r = 0; r < kTileRows; ++r) {
      const uint64_t group = groups[r], drawn = others[r], label = given_labels[r];
      outside |= group | drawn | label | (last_group - group) | (last_group - drawn) |
                 (last_label - label);
      labels[r] = label;
      own[r] = group;
      other[r] = drawn;
      kept[r] = 1;
      labelled[r] = classifies;
    }
    return outside >= 0 && !in_range(ignored, batch.num_groups);
  }
};

}  // namespace fairsel::cpu::FAIRSEL_ISA
