// How a row becomes a sort key, from its confidence, and a tag, from its group and outcome.
#pragma once

#include <math.h>

#include "common/scalars.h"

namespace fairsel {

// In the order of RULES in fairsel_fast/ops/coverage.py, which says what each one means.
enum class Rule { kMargin, kProbability, kMarginFromCut, kProbabilityFromCut, kConfidence };

// Fewer than 2^31 rows, so positions and counts fit an int32_t.
struct ScoredRows {
  int64_t size;
  Array scores;
  Array labels;
  Array predictions;      // Read under Rule::kConfidence alone.
  GroupIds groups;        // With no data, each row is a group of its own.
  int64_t unknown_group;  // The index of the group that takes no part in the gap, or -1.
  Rule rule;
  double cut;
  int64_t classes;  // Labels and predictions lie in [0, classes).
  int64_t positive_class;

  // Whether confidences are doubles, with 64-bit keys, rather than floats with 32-bit keys.
  FAIRSEL_INLINE bool has_wide_keys() const {
    return scores.dtype == Dtype::kFloat64 || rule == Rule::kMarginFromCut ||
           rule == Rule::kProbabilityFromCut;
  }
};

FAIRSEL_INLINE float magnitude(float value) { return fabsf(value); }
FAIRSEL_INLINE double magnitude(double value) { return fabs(value); }

template <typename Real>
struct Decision {
  Real confidence;
  uint32_t predicts_one;  // Not bool: GCC would pack the two, and then fail to vectorise.
  uint32_t valid;
};

template <typename Real>
FAIRSEL_INLINE Decision<Real> decide(Rule rule, Real score, double cut) {
  const bool is_number = score == score;
  const bool is_probability = (score >= 0) & (score <= 1);
  if constexpr (sizeof(Real) == sizeof(double)) {
    if (rule == Rule::kMarginFromCut) return {magnitude(score - cut), score > cut, is_number};
    if (rule == Rule::kProbabilityFromCut) {
      const double shift = log(score / (1 - score)) - log(cut / (1 - cut));
      return {magnitude(shift), score > cut, is_probability};
    }
  }
  // 1 - p is exact wherever it is the smaller of the two.
  if (rule == Rule::kProbability) {
    return {-lesser(score, 1 - score), score > Real(0.5), is_probability};
  }
  return {rule == Rule::kMargin ? magnitude(score) : score, score > 0, is_number};
}

// Flipping these bits of a float, or of its key, turns one into the other.
template <typename Key>
FAIRSEL_INLINE Key key_flip(Key bits) {
  return bits >> (8 * sizeof(Key) - 1) ? Key{0} : ~Key{0} >> 1;
}

// Keys rise as confidence falls, and are equal exactly when confidences are.
template <typename Key, typename Real>
FAIRSEL_INLINE Key key_of(Real confidence) {
  const Key bits = bit_cast<Key>(confidence + Real{0});  // The addition turns -0 into +0.
  return bits ^ key_flip(bits);
}

FAIRSEL_INLINE double confidence_of(uint32_t key) { return bit_cast<float>(key ^ key_flip(key)); }
FAIRSEL_INLINE double confidence_of(uint64_t key) { return bit_cast<double>(key ^ key_flip(key)); }

// A tag is group * kOutcomes + flags, which is also the row's index in a table of counts.
constexpr uint32_t kRight = 1, kPositive = 2, kOutcomes = 4;

FAIRSEL_INLINE uint32_t tag_of(uint32_t group, bool positive, bool right) {
  return group * kOutcomes + positive * kPositive + right * kRight;
}

// A row with a 32-bit key packs into one word, key on top.
struct NarrowRecord {
  using Key = uint32_t;
  using Real = float;
  uint64_t word;

  FAIRSEL_INLINE static NarrowRecord of(Key key, uint32_t tag) {
    return {uint64_t{key} << 32 | tag};
  }
  FAIRSEL_INLINE Key key() const { return static_cast<Key>(word >> 32); }
  FAIRSEL_INLINE uint32_t tag() const { return static_cast<uint32_t>(word); }
};

struct WideRecord {
  using Key = uint64_t;
  using Real = double;
  uint64_t stored_key;
  uint32_t stored_tag;

  FAIRSEL_INLINE static WideRecord of(Key key, uint32_t tag) { return {key, tag}; }
  FAIRSEL_INLINE Key key() const { return stored_key; }
  FAIRSEL_INLINE uint32_t tag() const { return stored_tag; }
};

// Records as a sort holds them. With one-byte tags a GPU moves 5 bytes a row where one packed word
// would move 8, which takes a fifth off its time.
template <typename Record, typename Tag = uint32_t>
struct Columns {
  typename Record::Key* keys;
  Tag* tags;

  FAIRSEL_INLINE Record operator[](int64_t row) const { return Record::of(keys[row], tags[row]); }
  FAIRSEL_INLINE Columns from(int64_t row) const { return {keys + row, tags + row}; }
};

// A run is a stretch of sorted rows with one key. This finds the furthest row that ties with `row`
// in a direction (-1 or +1), going at most `reach` rows. It gallops, since most runs are short.
template <typename Sorted>
FAIRSEL_INLINE int64_t run_edge(const Sorted& sorted, int64_t row, int direction, int64_t reach) {
  const auto key = sorted[row].key();
  int64_t tied = 0, step = 1;
  for (bool growing = true; step > 0; step = growing ? step * 2 : step / 2) {
    if (tied + step <= reach && sorted[row + direction * (tied + step)].key() == key) {
      tied += step;
    } else {
      growing = false;
    }
  }
  return row + direction * tied;
}

template <typename Sorted>
FAIRSEL_INLINE int64_t run_start(const Sorted& sorted, int64_t row) {
  return run_edge(sorted, row, -1, row);
}

// One past the run's last row.
template <typename Sorted>
FAIRSEL_INLINE int64_t run_end(const Sorted& sorted, int64_t row, int64_t size) {
  return run_edge(sorted, row, +1, size - 1 - row) + 1;
}

}  // namespace fairsel
