// The areas, for weights, overlapping groups, resamples and shuffles: a job for common/run_scan.h.
// fairsel_fast/ops/scan_ranked.py says what it computes.
#pragma once

#include "common/coverage.h"
#include "common/draws.h"
#include "common/run_scan.h"

namespace fairsel {

struct ScanInput {
  RankedRows rows;
  double min_count;
  const double* levels;  // [size + 1], or null to take coverage from the weights.
  const int32_t* order;  // [size] for resamples, or null.
  uint64_t seed;
  int64_t first_draw;
  const int32_t* sources;  // [draws, size] for shuffles, or null.
  double wrong_factor;     // Scales the weight of each row that a shuffle makes wrong.
  int64_t draws;
  double* out;  // [draws, groups + 1, kAreaCounts + kAreaSums]

  FAIRSEL_INLINE bool is_drawn() const { return order || sources; }
};

// One after the other, these are Totals in fairsel_fast/ops/scan_ranked.py.
enum AreaCount { kSeen, kSeenRight, kPositives, kTruePositives, kPositiveRows, kAreaCounts };
enum AreaSum { kAccuracySum, kDefinedFrom, kLeadSum, kLeadWeight, kGapSum, kAreaSums };

struct OneLane {
  using Real = double;
  using Words = uint32_t;
  FAIRSEL_INLINE static Real to_real(Words counts) { return counts; }
};

// The highest and lowest defined precision under a node of a tree laid out as for Extremes. Where
// none is defined, they are -1 and 2.
template <typename Real>
struct Range {
  Real highest;
  Real lowest;

  FAIRSEL_INLINE Range with(const Range& other) const {
    return {highest > other.highest ? highest : other.highest,
            lowest < other.lowest ? lowest : other.lowest};
  }
  FAIRSEL_INLINE Real gap() const {
    const Real gap = highest - lowest;
    return gap > 0 ? gap : Real{};
  }
};

template <typename Lanes>
class AreasJob : public ScanJob<typename Lanes::Real, kAreaCounts, kAreaSums> {
  using Base = ScanJob<typename Lanes::Real, kAreaCounts, kAreaSums>;

 public:
  using Input = ScanInput;
  using typename Base::Counts;
  using typename Base::Real;
  using typename Base::Run;
  using typename Base::Sums;
  using typename Base::Tally;
  using Range = fairsel::Range<Real>;

  FAIRSEL_INLINE AreasJob(const Input& input, int64_t batch) : input_(input), batch_(batch) {
    uint32_t draws[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) draws[lane] = input.first_draw + draw(lane);
    memcpy(&draws_, draws, sizeof(draws_));
  }

  FAIRSEL_INLINE static int64_t workspace(int64_t groups) { return 4 * tree_leaves(groups); }

  FAIRSEL_INLINE void start(const Tally* groups, Real* workspace) {
    tree_ = reinterpret_cast<Range*>(workspace);
    leaves_ = tree_leaves(input_.rows.num_groups);
    for (int64_t leaf = 0; leaf < leaves_; ++leaf) {
      tree_[leaves_ + leaf] =
          range_of(leaf < input_.rows.num_groups ? groups[leaf].settled : Counts{});
    }
    for (int64_t node = leaves_ - 1; node > 0; --node) {
      tree_[node] = tree_[2 * node].with(tree_[2 * node + 1]);
    }
    gap_ = tree_[1].gap();
  }

  // The rows must be asked for in order.
  FAIRSEL_INLINE Counts read(int64_t row) {
    const RankedRows& rows = input_.rows;
    const double positive = rows.flags[row] / kPositive & 1;
    const Real copies = input_.order ? copies_of(row) : Real{} + 1;
    Real weight = copies * rows.weight(row),
         right = weight * static_cast<double>(rows.flags[row] & kRight);
    if (input_.sources) {
      const Real is_right = shuffled_outcomes(row);
      right = weight * is_right;
      weight = right + (weight - right) * input_.wrong_factor;
    }
    return {weight, right, weight * positive, right * positive, copies * positive};
  }

  FAIRSEL_INLINE void settle_group(int64_t group, const Counts& before, const Counts& entering,
                                   const Run& run, Sums& sums) {
    const Counts through = before + entering;
    sums[kAccuracySum] += entering[kSeen] * share(through, kSeenRight, kSeen);
    if (!run.may_hold_positives) return;
    Range range = range_of(through);
    const Real defined = if_defined(through, entering[kPositives], Real{});
    const Real pooled = share(run.before + run.entering, kTruePositives, kPositives);
    sums[kDefinedFrom] += if_defined(before, Real{}, if_defined(through, level_of(run), Real{}));
    sums[kLeadSum] += defined * (range.highest - pooled);
    sums[kLeadWeight] += defined;
    for (int64_t node = leaves_ + group; node > 1; node /= 2) {
      tree_[node] = range;
      range = range.with(tree_[node ^ 1]);
    }
    gap_ = range.gap();
  }

  FAIRSEL_INLINE void settle_all(const Run& run, Sums& sums) const {
    const Real span = input_.levels ? input_.levels[run.end] - level_of(run) : run.entering[kSeen];
    sums[kGapSum] += span * gap_;
    sums[kAccuracySum] += run.entering[kSeen] * share(run.before + run.entering, kSeenRight, kSeen);
  }

  FAIRSEL_INLINE void write(int64_t group, const Counts& counts, const Sums& sums) const {
    constexpr int kTotals = int{kAreaCounts} + kAreaSums;
    for (int total = 0; total < kTotals; ++total) {
      const Real value = total < kAreaCounts ? counts[total] : sums[total - kAreaCounts];
      double lanes[kLanes];
      memcpy(lanes, &value, sizeof(lanes));
      for (int lane = 0; lane < kLanes; ++lane) {
        const int64_t entry = draw(lane) * (input_.rows.num_groups + 1) + group;
        input_.out[entry * kTotals + total] = lanes[lane];
      }
    }
  }

 private:
  static constexpr int kLanes = sizeof(Real) / sizeof(double);
  // A row's hash is one long chain of steps. Several at a time keep a CPU's pipelines full.
  static constexpr int kDrawnRows = kLanes > 1 ? 32 : 1;

  Input input_;
  const int64_t batch_;
  typename Lanes::Words draws_;
  Real copies_[kDrawnRows] = {};
  int64_t drawn_end_ = 0;  // copies_ belong to the kDrawnRows rows before this one.
  Range* tree_ = nullptr;
  int64_t leaves_ = 0;
  Real gap_ = {};

  // Spare lanes repeat the last draw.
  FAIRSEL_INLINE int64_t draw(int lane) const {
    return lesser(batch_ * kLanes + lane, input_.draws - 1);
  }

  FAIRSEL_INLINE Real copies_of(int64_t row) {
    if (row >= drawn_end_) {
      drawn_end_ = row + kDrawnRows;
      for (int ahead = 0; ahead < kDrawnRows; ++ahead) {
        const int32_t index = input_.order[lesser(row + ahead, input_.rows.size - 1)];
        copies_[ahead] = Lanes::to_real(copies_of_row(random_word(input_.seed, index), draws_));
      }
    }
    return copies_[kDrawnRows > 1 ? row + kDrawnRows - drawn_end_ : 0];
  }

  FAIRSEL_INLINE Real shuffled_outcomes(int64_t row) const {
    const RankedRows& rows = input_.rows;
    double rights[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t source = input_.sources[draw(lane) * rows.size + row];
      rights[lane] = rows.flags[in_range(source, rows.size) ? source : row] & kRight;
    }
    Real right;
    memcpy(&right, rights, sizeof(right));
    return right;
  }

  FAIRSEL_INLINE Real level_of(const Run& run) const {
    return input_.levels ? Real{} + input_.levels[run.begin] : run.before[kSeen];
  }

  // 0 for 0 / 0.
  FAIRSEL_INLINE static Real share(const Counts& counts, AreaCount part, AreaCount whole) {
    return counts[part] / (counts[whole] > 0 ? counts[whole] : Real{} + 1);
  }

  FAIRSEL_INLINE Real if_defined(const Counts& counts, Real value, Real otherwise) const {
    return counts[kPositiveRows] >= input_.min_count ? value : otherwise;
  }

  FAIRSEL_INLINE Range range_of(const Counts& counts) const {
    const Real precision = share(counts, kTruePositives, kPositives);
    return {if_defined(counts, precision, Real{} - 1), if_defined(counts, precision, Real{} + 2)};
  }
};

}  // namespace fairsel
