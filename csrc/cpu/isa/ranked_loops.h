// The loops over ranked rows, and what each keeps for a segment. A segment holds whole runs.
#pragma once

#include "common/ranked_sums.h"
#include "common/scan_ranked.h"
#include "common/tally.h"

namespace fairsel::cpu {

struct RowRange {
  int64_t begin;
  int64_t end;
};

// The weight of a group's rows so far. See Note [Ties without branches].
struct GroupWeight {
  double seen[2];  // All of it, and the part before the run of the latest row.
  int64_t run;

  FAIRSEL_INLINE static GroupWeight of(double weight) { return {{weight, weight}, -1}; }
  FAIRSEL_INLINE double before(int64_t row_run) const { return seen[run == row_run]; }

  // Returns the weight before the row's run.
  FAIRSEL_INLINE double add(int64_t row_run, double weight) {
    const double settled = seen[1] = before(row_run);
    seen[0] += weight;
    run = row_run;
    return settled;
  }
};

// A group's rows of one outcome, and their pairs within the segment. The other row of a pair has
// the same prediction and the other rightness.
struct PairCell {
  GroupWeight rows;
  double with_surer;  // Rows of the group that are strictly surer.
  double with_all;    // Twice the surer rows of any group, and the tied ones once.
};

// As in fairsel_fast/ops/ranked_sums.py. The first two arrive holding the earlier rows' sums.
struct RiskSums {
  double weight, errors, steps, trapezoids, error_trapezoids, within_risk;
};

struct Listing {
  GroupWeight rows;
  int64_t next;  // The entry for the group's next predicted positive,
  int64_t end;   // and where its entries end.
};

// The counts arrive holding those of all earlier rows, and the sums start from 0.
struct AreaTally {
  GroupWeight rows;
  double right, accuracy_sum;
  double positives, true_positives, positive_rows;
  double defined_from, lead_sum, lead_weight;
  double entering;  // The predicted positives of the open run.
  int64_t entering_rows;
};

struct AreaSegment {
  AreaTally all;
  double gap_sum;
  AreaTally* groups;    // [groups + 1]. The last takes the rows of no group.
  Range<double>* tree;  // [2 * leaves]
  int32_t* touched;     // [groups + 1]
};

// The arguments of fairsel_fast/ops/scan_steps.py. A line is a group, or last all rows.
struct StepTables {
  int64_t steps, buckets, lines, draws;
  Array weights;
  const void* positive_rows;  // May be null. It has the type of the weights, as the next does.
  const void* copies;         // Null if there are no buckets.
  double min_count;
  const double* spans;  // May be null.
  double* out;
};

constexpr int kStepDraws = 32;  // The draws that are scanned side by side.
constexpr int kStepTotals = int{kAreaCounts} + kAreaSums;
// The doubles that a batch of draws needs for each line: its totals, and what enters at one step.
constexpr int kStepMemory = (kStepTotals + kOutcomes + 1) * kStepDraws;

struct ClusterTables {
  int64_t clusters, lines, outcomes;
  const double *first, *second;  // [clusters, lines, outcomes]
};

template <typename Tally>
using AddRows = void (*)(const Tally&, RowRange, double* table);

struct RankedLoops {
  int lanes;  // The draws that an item of drawn_areas takes.
  void (*drawn_areas)(const ScanTasks<ScanInput>&, ScanStep, int64_t item);
  void (*areas)(const ScanInput&, RowRange, AreaSegment&);
  // The arrays of these two have an entry for each group, and then one for all rows.
  void (*pairs)(const PairsInput&, RowRange, PairCell* by_outcome);
  void (*positives)(const PositivesInput&, RowRange, Listing*);
  void (*risk)(const RiskInput&, RowRange, RiskSums&);
  void (*scan_steps)(const StepTables&, int64_t first_draw, double* memory);
  void (*add_moments)(const ClusterTables&, RowRange clusters, double* out);
  AddRows<RowTally> add_rows;
  AddRows<WindowTally> add_windows;
};

}  // namespace fairsel::cpu
