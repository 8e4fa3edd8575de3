// The areas of ranked rows, with weights or identities: one segment of the rows as they are, or all
// of them for a batch of draws.
#include "cpu/isa/loops.h"
#include "cpu/isa/runs.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

// See Note [Draws in lanes].
struct VectorLanes {
  using Real = Vector<double>;
  using Words = Vector<uint32_t, kVectorBytes / 2>;
  FAIRSEL_INLINE static Real to_real(Words counts) {
    return __builtin_convertvector(reinterpret_cast<Vector<int32_t, kVectorBytes / 2>>(counts),
                                   Real);
  }
};

__attribute__((flatten)) void run_draws(const ScanTasks<ScanInput>& tasks, ScanStep step,
                                        int64_t item) {
  RunScan<AreasJob<VectorLanes>>(tasks, item).run(step);
}

// 0 for 0 / 0.
FAIRSEL_INLINE double share(double part, double whole) { return part / (whole > 0 ? whole : 1); }

// Takes the predicted positives in order. Only they move a precision, and so the gap.
class Precisions {
 public:
  FAIRSEL_INLINE Precisions(const ScanInput& input, AreaSegment& segment, double level)
      : rows_(input.rows),
        min_count_(input.min_count),
        segment_(segment),
        leaves_(tree_leaves(rows_.num_groups)),
        level_(level) {
    Range<double>* const tree = segment.tree;
    for (int64_t leaf = 0; leaf < leaves_; ++leaf) {
      tree[leaves_ + leaf] = leaf < rows_.num_groups ? range_of(segment.groups[leaf]) : kNone;
    }
    for (int64_t node = leaves_ - 1; node > 0; --node) {
      tree[node] = tree[2 * node].with(tree[2 * node + 1]);
    }
    gap_ = tree[1].gap();
  }

  // Settles the rows so far, and goes on to a run that starts at this level of coverage.
  FAIRSEL_INLINE void move_to(double level) {
    const double pooled = share(segment_.all.true_positives, segment_.all.positives);
    for (int64_t t = 0; t < touched_; ++t) settle(segment_.touched[t], pooled);
    touched_ = 0;
    segment_.gap_sum += (level - level_) * gap_;
    level_ = level;
  }

  FAIRSEL_INLINE void add(int64_t row, double weight) {
    const double right = weight * (rows_.flags[row] & kRight);
    segment_.all.positives += weight;
    segment_.all.true_positives += right;
    rows_.for_each_group(row, [&](int64_t group) {
      AreaTally& tally = segment_.groups[group];
      segment_.touched[touched_] = group;
      touched_ += tally.entering_rows++ == 0;
      tally.entering += weight;
      tally.positives += weight;
      tally.true_positives += right;
    });
  }

 private:
  static constexpr Range<double> kNone{-1, 2};
  const RankedRows rows_;
  const double min_count_;
  AreaSegment& segment_;
  const int64_t leaves_;
  double level_, gap_;
  int64_t touched_ = 0;  // The groups that have a predicted positive in the open run.

  FAIRSEL_INLINE Range<double> range_of(const AreaTally& tally) const {
    const double precision = share(tally.true_positives, tally.positives);
    return tally.positive_rows >= min_count_ ? Range<double>{precision, precision} : kNone;
  }

  FAIRSEL_INLINE void settle(int64_t group, double pooled) {
    AreaTally& tally = segment_.groups[group];
    const bool was_defined = tally.positive_rows >= min_count_;
    tally.positive_rows += tally.entering_rows;
    if (tally.positive_rows >= min_count_) {
      Range<double> range = range_of(tally);
      if (!was_defined) tally.defined_from = level_;
      tally.lead_sum += tally.entering * (range.highest - pooled);
      tally.lead_weight += tally.entering;
      for (uint64_t node = leaves_ + group; node > 1; node /= 2) {
        segment_.tree[node] = range;
        range = range.with(segment_.tree[node ^ 1]);
      }
      gap_ = range.gap();
    }
    tally.entering = tally.entering_rows = 0;
  }
};

__attribute__((flatten)) void add_areas(const ScanInput& input, RowRange range,
                                        AreaSegment& result) {
  AreaSegment segment = result;  // A copy, which no store through its pointers can change.
  const RankedRows rows = input.rows;
  const double* const levels = input.levels;
  AreaTally& all = segment.all;
  Runs<2> runs(rows, range, kSeenAndRight, Runs<2>::Sums{all.rows.seen[0], all.right});
  Precisions precisions(input, segment, levels ? levels[range.begin] : all.rows.seen[0]);
  int64_t open_run = -1;
  while (runs.next_block()) {
    const double* const before = reinterpret_cast<const double*>(runs.before);
    all.accuracy_sum += sum_over(runs.ended, [&](int run) {
      const double seen = before[2 * run + 2], right = before[2 * run + 3];
      return (seen - before[2 * run]) * share(right, seen);
    });

    const uint8_t* const flags = runs.flags;
    double right[kBlockRows];
    for (int i = 0; i < runs.count; ++i) right[i] = runs.weights[i] * (flags[i] & kRight);
    for_each_member(rows, runs.begin, runs.count, [&](int i, uint32_t group) {
      AreaTally& tally = segment.groups[group];
      const double settled = tally.rows.seen[1], accuracy = share(tally.right, tally.rows.seen[0]);
      tally.accuracy_sum += (tally.rows.add(runs.id_of(i), runs.weights[i]) - settled) * accuracy;
      tally.right += right[i];
    });

    uint8_t listed[kBlockRows];
    for (int p = 0, size = list_rows(flags, kPositive, runs.count, listed); p < size; ++p) {
      const int i = listed[p];
      if (runs.id_of(i) != open_run) {
        open_run = runs.id_of(i);
        int64_t first = runs.begin + i;
        while (levels && first > 0 && !(rows.flags[first - 1] & kEndsRun)) --first;
        precisions.move_to(levels ? levels[first] : runs.before[runs.run_of[i]][0]);
      }
      precisions.add(runs.begin + i, runs.weights[i]);
    }
  }
  all.rows.seen[0] = runs.total()[0];
  all.right = runs.total()[1];
  precisions.move_to(levels ? levels[range.end] : all.rows.seen[0]);
  for (int64_t group = 0; group < rows.num_groups; ++group) {
    AreaTally& tally = segment.groups[group];
    const auto [seen, settled] = tally.rows.seen;
    tally.accuracy_sum += (seen - settled) * share(tally.right, seen);
  }
  result = segment;
}

}  // namespace

void add_ranked_loops(Loops& loops) {
  loops.ranked.lanes = kLanes<double>;
  loops.ranked.drawn_areas = run_draws;
  loops.ranked.areas = add_areas;
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
