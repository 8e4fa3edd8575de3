// The scan for weights, overlapping groups, resamples and shuffles. fairsel_fast/ops/scan_input.py
// says what it computes.
//
// Note [Draws in lanes]
// Every draw meets the same rows, groups and ties in the same order; only weights and outcomes
// differ. So a CPU runs several draws in the lanes of a vector, a GPU in the threads of a warp, and
// all take the same branches. A task is some lanes of draws over one segment of the rows. Four
// steps, each parallel over its items, count the segments, add up the counts before each, scan them
// and gather their sums.
#pragma once

#include "common/coverage.h"
#include "common/draws.h"
#include "common/ranked_rows.h"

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
};

// In the order of Totals in fairsel_fast/ops/scan_input.py. The counts come first, then the sums.
enum Total {
  kSeen,
  kSeenRight,
  kPositives,
  kTruePositives,
  kPositiveRows,
  kAccuracySum,
  kDefinedFrom,
  kLeadSum,
  kLeadWeight,
  kGapSum,
  kTotals
};

enum class ScanStep { kCount, kAccumulate, kScan, kGather };

struct ScanPlan {
  ScanInput input;
  int64_t batches;  // Of as many draws as there are lanes.
  int64_t segments;
  int64_t leaves;
  void* memory;  // lanes * doubles() of them.
  double* out;   // [draws, groups + 1, kTotals]

  // A task's tallies and its tree, rounded up so that two threads never share a cache line.
  FAIRSEL_INLINE int64_t task_size() const {
    return ((input.rows.num_groups + 1) * (kTotals + 2) + 4 * leaves + 31) / 16 * 16;
  }
  FAIRSEL_INLINE int64_t doubles() const { return batches * segments * task_size(); }
  FAIRSEL_INLINE int64_t items(ScanStep step) const {
    const bool by_segment = step == ScanStep::kCount || step == ScanStep::kScan;
    return batches * (by_segment ? segments : input.rows.num_groups + 1);
  }
};

struct OneLane {
  using Real = double;
  using Words = uint32_t;
  FAIRSEL_INLINE static Real to_real(Words counts) { return counts; }
};

template <typename Lanes>
class RankedScan {
  using Real = typename Lanes::Real;
  using Words = typename Lanes::Words;
  static constexpr int kLanes = sizeof(Real) / sizeof(double);

  struct Tally {
    Real of[kTotals];
    Real entering;  // The weight of the current run, until that is settled.
    Real entering_positives;
  };

  // The highest and lowest defined precision under a node of a tree laid out as for Extremes.
  struct Range {
    Real highest;
    Real lowest;
  };

  struct Row {
    Real copies;
    Real weight;
    Real right;  // The weight, or 0.
  };

  // A row's hash is one long chain of steps. Several at a time keep a CPU's pipelines full.
  static constexpr int kDrawnRows = kLanes > 1 ? 32 : 1;
  struct DrawnCopies {
    Real of[kDrawnRows];
    int64_t end = 0;  // They belong to the kDrawnRows rows before this one.
  };

 public:
  FAIRSEL_INLINE RankedScan(const ScanPlan& plan, int64_t item)
      : plan_(plan), batch_(item % plan.batches), part_(item / plan.batches) {
    uint32_t draws[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) draws[lane] = plan.input.first_draw + draw(lane);
    memcpy(&draws_, draws, sizeof(draws_));
  }

  FAIRSEL_INLINE void run(ScanStep step) const {
    if (step == ScanStep::kCount) count();
    if (step == ScanStep::kAccumulate) accumulate();
    if (step == ScanStep::kScan) scan();
    if (step == ScanStep::kGather) gather();
  }

 private:
  const ScanPlan plan_;
  const int64_t batch_;
  const int64_t part_;  // A segment, or a group, as the step has it.
  Words draws_;

  FAIRSEL_INLINE const RankedRows& rows() const { return plan_.input.rows; }

  // Spare lanes repeat the last draw.
  FAIRSEL_INLINE int64_t draw(int lane) const {
    return lesser(batch_ * kLanes + lane, plan_.input.draws - 1);
  }

  // One for each group, and then one for all rows.
  FAIRSEL_INLINE Tally* tallies(int64_t segment) const {
    const int64_t task = segment * plan_.batches + batch_;
    return reinterpret_cast<Tally*>(static_cast<Real*>(plan_.memory) + task * plan_.task_size());
  }

  // A segment takes the runs that start in its share of the rows.
  FAIRSEL_INLINE int64_t share_end() const { return rows().size * (part_ + 1) / plan_.segments; }
  FAIRSEL_INLINE int64_t first_run() const {
    int64_t row = rows().size * part_ / plan_.segments;
    for (const int64_t end = share_end(); row > 0 && row < end && !ends_run(row - 1);) ++row;
    return row;
  }
  FAIRSEL_INLINE bool ends_run(int64_t row) const {
    return (rows().flags[row] & kEndsRun) || row + 1 == rows().size;
  }

  // The rows must be asked for in order.
  FAIRSEL_INLINE Real copies_of(int64_t row, DrawnCopies& drawn) const {
    if (row >= drawn.end) {
      drawn.end = row + kDrawnRows;
      for (int ahead = 0; ahead < kDrawnRows; ++ahead) {
        const int32_t index = plan_.input.order[lesser(row + ahead, rows().size - 1)];
        drawn.of[ahead] =
            Lanes::to_real(copies_of_row(random_word(plan_.input.seed, index), draws_));
      }
    }
    return drawn.of[kDrawnRows > 1 ? row + kDrawnRows - drawn.end : 0];
  }

  FAIRSEL_INLINE Row read(int64_t row, DrawnCopies& drawn) const {
    const ScanInput& input = plan_.input;
    Real copies = Real{} + 1;
    if (input.sources) {
      double rights[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) {
        const int64_t source = input.sources[draw(lane) * rows().size + row];
        rights[lane] = rows().flags[in_range(source, rows().size) ? source : row] & kRight;
      }
      Real right;
      memcpy(&right, rights, sizeof(right));
      const double weight = rows().weights ? rows().weights[row] : 1;
      return {copies, weight * (right + (1 - right) * input.wrong_factor), weight * right};
    }
    if (input.order) copies = copies_of(row, drawn);
    const Real weight = rows().weights ? copies * rows().weights[row] : copies;
    return {copies, weight, weight * static_cast<double>(rows().flags[row] & kRight)};
  }

  FAIRSEL_INLINE static void add(Tally& tally, const Row& row, bool positive) {
    tally.of[kSeen] += row.weight;
    tally.of[kSeenRight] += row.right;
    tally.entering += row.weight;
    if (!positive) return;
    tally.of[kPositives] += row.weight;
    tally.of[kTruePositives] += row.right;
    tally.of[kPositiveRows] += row.copies;
    tally.entering_positives += row.weight;
  }

  // 0 for 0 / 0.
  FAIRSEL_INLINE static Real share(const Tally& tally, Total part, Total whole) {
    return tally.of[part] / (tally.of[whole] > 0 ? tally.of[whole] : Real{} + 1);
  }

  FAIRSEL_INLINE Real if_defined(const Tally& tally, Real value, double otherwise) const {
    return tally.of[kPositiveRows] >= plan_.input.min_count ? value : Real{} + otherwise;
  }

  FAIRSEL_INLINE Range range_of(const Tally& tally) const {
    const Real precision = share(tally, kTruePositives, kPositives);
    return {if_defined(tally, precision, -1), if_defined(tally, precision, 2)};
  }

  FAIRSEL_INLINE static Range join(const Range& a, const Range& b) {
    return {a.highest > b.highest ? a.highest : b.highest,
            a.lowest < b.lowest ? a.lowest : b.lowest};
  }

  FAIRSEL_INLINE static void settle_accuracy(Tally& tally) {
    tally.of[kAccuracySum] += tally.entering * share(tally, kSeenRight, kSeen);
    tally.entering = Real{};
  }

  FAIRSEL_INLINE void count() const {
    Tally* const groups = tallies(part_);
    for (int64_t group = 0; group <= rows().num_groups; ++group) groups[group] = Tally{};
    if (part_ + 1 == plan_.segments) return;  // Nothing comes after it.
    Tally all{};
    DrawnCopies drawn{};
    for (int64_t row = first_run(), last_start = share_end(); row < last_start;) {
      do {
        const Row values = read(row, drawn);
        const bool positive = rows().flags[row] & kPositive;
        add(all, values, positive);
        rows().for_each_group(row, [&](int64_t group) { add(groups[group], values, positive); });
      } while (!ends_run(row++));
    }
    groups[rows().num_groups] = all;
  }

  // Replaces one group's count in each segment with that of the segments before.
  FAIRSEL_INLINE void accumulate() const {
    Tally before{};
    for (int64_t segment = 0; segment < plan_.segments; ++segment) {
      const Tally within = tallies(segment)[part_];
      tallies(segment)[part_] = before;
      for (int total = 0; total < kAccuracySum; ++total) before.of[total] += within.of[total];
    }
  }

  FAIRSEL_INLINE void scan() const {
    const int64_t num_groups = rows().num_groups, leaves = plan_.leaves;
    const double* const levels = plan_.input.levels;
    Tally* const groups = tallies(part_);
    Range* const tree = reinterpret_cast<Range*>(groups + num_groups + 1);
    for (int64_t leaf = 0; leaf < leaves; ++leaf) {
      tree[leaves + leaf] = range_of(leaf < num_groups ? groups[leaf] : Tally{});
    }
    for (int64_t node = leaves - 1; node > 0; --node) {
      tree[node] = join(tree[2 * node], tree[2 * node + 1]);
    }

    Tally all = groups[num_groups];
    DrawnCopies drawn{};
    for (int64_t begin = first_run(), end, last_start = share_end(); begin < last_start;
         begin = end) {
      const Real level = levels ? Real{} + levels[begin] : all.of[kSeen];
      // Tied rows all enter before any is settled.
      end = begin;
      do {
        const Row values = read(end, drawn);
        const bool positive = rows().flags[end] & kPositive;
        add(all, values, positive);
        rows().for_each_group(end, [&](int64_t group) { add(groups[group], values, positive); });
      } while (!ends_run(end++));

      for (int64_t row = begin; row < end; ++row) {
        rows().for_each_group(row, [&](int64_t group) {
          Tally& tally = groups[group];
          settle_accuracy(tally);
          if (!(rows().flags[row] & kPositive)) return;
          int64_t node = leaves + group;
          Range range = range_of(tally);
          const Real defined = if_defined(tally, tally.entering_positives, 0);
          tally.entering_positives = Real{};
          tally.of[kDefinedFrom] += tree[node].highest < 0 ? if_defined(tally, level, 0) : Real{};
          tally.of[kLeadSum] += defined * (range.highest - share(all, kTruePositives, kPositives));
          tally.of[kLeadWeight] += defined;
          for (; node > 1; node /= 2) {
            tree[node] = range;
            range = join(range, tree[node ^ 1]);
          }
          tree[1] = range;
        });
      }
      const Real gap = tree[1].highest - tree[1].lowest;  // Below 0 while none is defined.
      const Real span = levels ? levels[end] - level : all.entering;
      all.of[kGapSum] += span * (gap > 0 ? gap : Real{});
      settle_accuracy(all);
    }
    groups[num_groups] = all;
  }

  FAIRSEL_INLINE void gather() const {
    Tally whole = tallies(plan_.segments - 1)[part_];
    for (int64_t segment = 0; segment + 1 < plan_.segments; ++segment) {
      const Tally& earlier = tallies(segment)[part_];
      for (int total = kAccuracySum; total < kTotals; ++total) whole.of[total] += earlier.of[total];
    }
    for (int total = 0; total < kTotals; ++total) {
      double lanes[kLanes];
      memcpy(lanes, &whole.of[total], sizeof(lanes));
      for (int lane = 0; lane < kLanes; ++lane) {
        plan_.out[(draw(lane) * (rows().num_groups + 1) + part_) * kTotals + total] = lanes[lane];
      }
    }
  }
};

}  // namespace fairsel
