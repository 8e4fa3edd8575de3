// The small jobs for common/run_scan.h. fairsel_fast/ops/ranked_sums.py says what each computes.
#pragma once

#include "common/ranked_sums.h"
#include "common/run_scan.h"

namespace fairsel::cuda {

// The pairs behind the AUCs. Among rows with one prediction, a pair is ranked well when its right
// row is the surer one, so the order by confidence serves and no order by score is needed.
class PairsJob : public ScanJob<double, kOutcomes, 2 * kOutcomes> {
 public:
  using Input = PairsInput;
  FAIRSEL_INLINE PairsJob(const Input& input, int64_t) : input_(input) {}

  FAIRSEL_INLINE Counts read(int64_t row) const {
    const uint32_t flags = input_.rows.flags[row];
    const double weight = input_.rows.weight(row) * (!input_.rated || input_.rated[row]);
    const double positive = weight * (flags / kPositive & 1), negative = weight - positive;
    const double right = flags & kRight, wrong = 1 - right;
    return {negative * wrong, negative * right, positive * wrong, positive * right};
  }

  FAIRSEL_INLINE void settle_group(int64_t, const Counts& before, const Counts& entering,
                                   const Run& run, Sums& sums) const {
    add_pairs(entering, before, entering, &sums[0]);
    add_pairs(entering, run.before, run.entering, &sums[kOutcomes]);
  }

  FAIRSEL_INLINE void settle_all(const Run& run, Sums& sums) const {
    add_pairs(run.entering, run.before, run.entering, &sums[0]);
  }

  FAIRSEL_INLINE void write(int64_t group, const Counts& counts, const Sums& sums) const {
    const bool is_all = group == input_.rows.num_groups;
    double* const out = input_.out + group * 3 * kOutcomes;
    for (uint32_t outcome = 0; outcome < kOutcomes; ++outcome) {
      out[outcome] = counts[outcome];
      out[kOutcomes + outcome] = sums[outcome];
      out[2 * kOutcomes + outcome] = is_all ? sums[outcome] : sums[kOutcomes + outcome];
    }
  }

 private:
  Input input_;

  FAIRSEL_INLINE static void add_pairs(const Counts& own, const Counts& surer, const Counts& tied,
                                       double* sums) {
    for (uint32_t outcome = 0; outcome < kOutcomes; ++outcome) {
      sums[outcome] += own[outcome] * (surer[outcome ^ kRight] + tied[outcome ^ kRight] / 2);
    }
  }
};

class RiskJob : public ScanJob<double, 2, 4> {
  enum { kWeight, kErrors };
  enum { kSteps, kTrapezoids, kErrorTrapezoids, kWithinRisk };

 public:
  using Input = RiskInput;
  FAIRSEL_INLINE RiskJob(const Input& input, int64_t) : input_(input) {}

  FAIRSEL_INLINE Counts read(int64_t row) const {
    const double weight = input_.rows.weight(row);
    return {weight, weight * (~input_.rows.flags[row] & kRight)};
  }

  FAIRSEL_INLINE void settle_all(const Run& run, Sums& sums) const {
    const Counts through = run.before + run.entering;
    const double span = run.entering[kWeight], risk = through[kErrors] / through[kWeight];
    const double earlier_risk = run.begin ? run.before[kErrors] / run.before[kWeight] : risk;
    sums[kSteps] += span * risk;
    sums[kTrapezoids] += span * (earlier_risk + risk) / 2;
    sums[kErrorTrapezoids] += span * (run.before[kErrors] + through[kErrors]) / 2;
    if (risk <= input_.max_risk) sums[kWithinRisk] = through[kWeight];
  }

  FAIRSEL_INLINE static void merge(Sums& sums, const Sums& later) {
    const double within = greater(sums[kWithinRisk], later[kWithinRisk]);
    sums += later;
    sums[kWithinRisk] = within;
  }

  FAIRSEL_INLINE void write(int64_t, const Counts& counts, const Sums& sums) const {
    for (int i = 0; i < 2; ++i) input_.out[i] = counts[i];
    for (int i = 0; i < 4; ++i) input_.out[2 + i] = sums[i];
  }

 private:
  Input input_;
};

// Lists each group's predicted positives, with the weight of the group's surer rows.
class PositivesJob : public ScanJob<double, 2, 1> {
  enum { kWeight, kListed };

 public:
  using Input = PositivesInput;
  FAIRSEL_INLINE PositivesJob(const Input& input, int64_t) : input_(input) {}

  FAIRSEL_INLINE Counts read(int64_t row) const {
    return {input_.rows.weight(row), static_cast<double>(input_.rows.flags[row] / kPositive & 1)};
  }

  FAIRSEL_INLINE void enter(int64_t row, int64_t group, const Tally& tally) const {
    if (!(input_.rows.flags[row] & kPositive)) return;
    const auto listed = static_cast<int64_t>(tally.settled[kListed] + tally.entering[kListed]);
    if (const int64_t entry = input_.starts[group] + listed; entry < input_.starts[group + 1]) {
      input_.places[entry] = static_cast<int32_t>(row);
      input_.weight_before[entry] = tally.settled[kWeight];
    }
  }

  FAIRSEL_INLINE void write(int64_t group, const Counts& counts, const Sums&) const {
    input_.group_weights[group] = counts[kWeight];
  }

 private:
  Input input_;
};

}  // namespace fairsel::cuda
