// The parity penalty: running counts by group, logit and label, and the gradient that they give.
// fairsel_fast/ops/parity_fallback.py has the same steps in plain PyTorch, and explains them.
#pragma once

#include <math.h>

#include "common/scalars.h"

namespace fairsel::parity {

constexpr int kThresholds = 12;  // At the logits 0, 0.5, 1 and so on.
constexpr double kStep = 0.5;    // Also the width of the sigmoid that stands in for a threshold.
constexpr int kBins = 2 * kThresholds, kCellsEach = 2 * kBins;
constexpr double kOneRow = 1 << 16;  // Running counts are integers, in these fractions of a row.
constexpr double kSoftness = 0.01, kPriorRows = 30, kLeastShare = 0.004, kLeastCoverage = 0.02;
constexpr double kMarginRows = 10, kPriorHits = 2, kLift = 0.1;
constexpr int kSlopesEach = kThresholds + 1;  // For a group and label. The last is the lift.

struct Rows {
  int64_t size;
  Array logits;
  Array labels;
  Array groups;  // [size] ids or, if they overlap, [size, num_groups] of 0 and 1.
  bool overlap;
  int64_t num_groups;
  int64_t ignore_index;

  // Of a table [num_groups + 1, kBins, 2 labels], whose last part is of all rows. A tally has one
  // more element, which counts the rows with a bad id or a NaN.
  FAIRSEL_INLINE int64_t cells() const { return (num_groups + 1) * kCellsEach; }
};

struct Step {
  const int64_t* tally;
  const int64_t* counts;
  double window;
  double smoothing;
  double processes;
  void* penalty;  // This and the gradient are double for double logits, and otherwise float.
  void* gradient;
  int64_t* new_counts;
};

// Calls visit(group) for each group of the row. False if a group is bad.
template <typename Visit>
FAIRSEL_INLINE bool for_groups(const Rows& rows, int64_t row, Visit visit) {
  if (!rows.overlap) {
    const int64_t group = integer_at(rows.groups, row);
    if (!in_range(group, rows.num_groups)) return group == rows.ignore_index;
    visit(group);
    return true;
  }
  for (int64_t group = 0; group < rows.num_groups; ++group) {
    const int64_t member = integer_at(rows.groups, row * rows.num_groups + group);
    if (!in_range(member, 2)) return false;
    if (member) visit(group);
  }
  return true;
}

FAIRSEL_INLINE double clip(double value, double low, double high) {
  return lesser(greater(value, low), high);
}

// Calls add(cell) for each cell of the tally that the row counts in. False for a bad id.
template <typename Add>
FAIRSEL_INLINE bool tally_row(const Rows& rows, int64_t row, double logit, Add add) {
  const int64_t label = integer_at(rows.labels, row);
  if (!in_range(label, 2)) {  // This comes first, so that a class is never ignored.
    const bool ignored = label == rows.ignore_index && for_groups(rows, row, [](int64_t) {});
    if (!ignored) add(rows.cells());
    return ignored;
  }
  const bool is_nan = logit != logit;
  const double steps = is_nan ? 0 : clip(ceil(logit / kStep), 1 - kThresholds, kThresholds);
  const int own = (static_cast<int>(steps) + kThresholds - 1) * 2 + (label == 1);
  const bool valid = for_groups(rows, row, [&](int64_t group) { add(group * kCellsEach + own); });
  add(valid && !is_nan ? rows.num_groups * kCellsEach + own : rows.cells());
  return valid;
}

FAIRSEL_INLINE double batch_rows(const Rows& rows, const Step& step) {
  int64_t total = 0;
  for (int64_t cell = rows.cells() - kCellsEach; cell < rows.cells(); ++cell) {
    total += step.tally[cell];
  }
  return total;
}

FAIRSEL_INLINE bool is_spoiled(const Rows& rows, const Step& step) {
  return step.tally[rows.cells()] != 0;
}

// A spoiled batch leaves the counts as they were.
FAIRSEL_INLINE void update_cell(const Rows& rows, const Step& step, double decay, int64_t cell) {
  const double updated = floor(step.counts[cell] * decay) + step.tally[cell] * kOneRow;
  step.new_counts[cell] =
      is_spoiled(rows, step) ? step.counts[cell] : static_cast<int64_t>(updated);
}

struct Count {
  double rows;
  double positives;
};

// A group's running count in the bins from `first` up to, but not including, `end`.
FAIRSEL_INLINE Count count_of(const Step& step, int64_t group, int first, int end = kBins) {
  const int64_t* cells = step.new_counts + group * kCellsEach;
  int64_t negatives = 0, positives = 0;
  for (int bin = first; bin < end; ++bin) {
    negatives += cells[2 * bin];
    positives += cells[2 * bin + 1];
  }
  return {(negatives + positives) / kOneRow, positives / kOneRow};
}

// One group at one threshold, or the sum of all of them.
struct Standing {
  double trust, trust_squared;
  double high, low;  // Its weight in the soft maximum of the precisions, and in the minimum.
  double high_precision, low_precision;

  FAIRSEL_INLINE Standing operator+(const Standing& other) const {
    return {trust + other.trust,
            trust_squared + other.trust_squared,
            high + other.high,
            low + other.low,
            high_precision + other.high_precision,
            low_precision + other.low_precision};
  }
};

FAIRSEL_INLINE Standing standing_of(const Rows& rows, const Step& step, int64_t group, int k) {
  const Count own = count_of(step, group, kThresholds + k);
  const Count all = count_of(step, rows.num_groups, kThresholds + k);
  const double pooled = (all.positives + 0.5) / (all.rows + 1);
  const double precision = (own.positives + kPriorRows * pooled) / (own.rows + kPriorRows);
  const double trust = own.rows / (own.rows + kPriorRows), tilt = exp(precision / kSoftness);
  const double high = trust * tilt, low = trust / tilt;
  return {trust, trust * trust, high, low, high * precision, low * precision};
}

FAIRSEL_INLINE double share_of(double part, double whole) { return whole > 0 ? part / whole : 0; }

struct Thresholds {
  Standing sums[kThresholds];
  double weights[kThresholds];
  double rows;
};

// Fills in the weights and the rows, once the sums are there. Returns the gap area.
FAIRSEL_INLINE double weigh(const Rows& rows, const Step& step, Thresholds& at) {
  at.rows = count_of(step, rows.num_groups, 0).rows;
  double total = kLeastCoverage * at.rows, area = 0;
  for (int k = 0; k < kThresholds; ++k) {
    const Standing& sum = at.sums[k];
    const int above = kThresholds + k, below = kThresholds - 1 - k;
    const double accepted = count_of(step, rows.num_groups, above, above + 1).rows +
                            count_of(step, rows.num_groups, below, below + 1).rows;
    at.weights[k] = accepted * clip((sum.trust * sum.trust - sum.trust_squared) / 2, 0, 1);
    total += at.weights[k];
  }
  for (int k = 0; k < kThresholds; ++k) {
    const Standing& sum = at.sums[k];
    at.weights[k] = share_of(at.weights[k], total);
    area += at.weights[k] *
            (share_of(sum.high_precision, sum.high) - share_of(sum.low_precision, sum.low));
  }
  return area;
}

// Writes the group's part of `slopes` [num_groups, 2 labels, kSlopesEach]. Returns its shortfall.
FAIRSEL_INLINE double write_slopes(const Rows& rows, const Step& step, const Thresholds& at,
                                   int64_t group, double* slopes) {
  const int64_t all = rows.num_groups;
  const double positives = count_of(step, group, 0).positives;
  const double hits = count_of(step, group, kThresholds).positives;
  const double others_recall = share_of(count_of(step, all, kThresholds).positives - hits,
                                        count_of(step, all, 0).positives - positives);
  const double kept = (hits + kPriorHits) / (positives * others_recall + kPriorHits);
  const double fade = clip(4 * kept - 1, 0, 1), shortfall = clip(1 - 4 * kept, 0, 1);

  double* own = slopes + group * 2 * kSlopesEach;
  for (int k = 0; k < kThresholds; ++k) {
    const Standing standing = standing_of(rows, step, group, k);
    const Count above = count_of(step, group, kThresholds + k);
    const Count near = count_of(step, group, kThresholds + k - 1, kThresholds + k + 1);
    const double rate =
        (near.positives + kMarginRows / (1 + exp(-k * kStep))) / (near.rows + kMarginRows);
    const double lead =
        share_of(standing.high, at.sums[k].high) - share_of(standing.low, at.sums[k].low);
    const double scale = at.weights[k] * lead / (share_of(above.rows, at.rows) + kLeastShare);
    for (int label = 0; label < 2; ++label) {
      const double outcome = label + step.smoothing * (rate - label);
      const double slope = scale * (outcome - share_of(above.positives, above.rows));
      own[label * kSlopesEach + k] = slope > 0 ? slope * fade : slope;
    }
  }
  own[kThresholds] = 0;
  own[kSlopesEach + kThresholds] =
      -kLift * shortfall / (share_of(positives, at.rows) + kLeastShare);
  return shortfall;
}

// The gradient of the row's logit, times the number of rows in the batch.
FAIRSEL_INLINE double row_slope(const Rows& rows, int64_t row, double logit, const double* slopes) {
  static_assert(kStep == 0.5, "one exp serves every sigmoid");
  const int64_t label = integer_at(rows.labels, row);
  if (!in_range(label, 2)) return 0;
  const double odds_against = exp(-clip(logit, -100, 100));
  double shapes[kSlopesEach], against = odds_against * odds_against, total = 0;
  for (int k = 0; k < kThresholds; ++k, against *= M_E) {
    shapes[k] = against / ((1 + against) * (1 + against) * kStep);
  }
  shapes[kThresholds] = odds_against / (1 + odds_against);
  for_groups(rows, row, [&](int64_t group) {
    const double* own = slopes + (group * 2 + label) * kSlopesEach;
    for (int k = 0; k < kSlopesEach; ++k) total += own[k] * shapes[k];
  });
  return total;
}

// What turns a row's slope into its gradient.
FAIRSEL_INLINE double gradient_scale(const Rows& rows, const Step& step) {
  return is_spoiled(rows, step) ? NAN : share_of(step.processes, batch_rows(rows, step));
}

}  // namespace fairsel::parity
