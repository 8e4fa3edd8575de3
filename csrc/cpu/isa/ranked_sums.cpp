// The scans of a segment for the AUCs' pairs, the risk areas, and the lists of predicted positives.
// See Note [Ties without branches].
#include "cpu/isa/loops.h"
#include "cpu/isa/runs.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

__attribute__((flatten)) void add_pairs(const PairsInput& input, RowRange segment,
                                        PairCell* cells) {
  const RankedRows rows = input.rows;
  Runs<kOutcomes> runs(rows, segment, kByOutcome, Runs<kOutcomes>::Sums{}, input.rated);
  Runs<kOutcomes>::Sums with_all[4] = {};  // Four in turn, so that none waits for the last.
  while (runs.next_block()) {
    runs.look_ahead();
    // For each run and outcome, twice the surer rows, and the tied ones once.
    const double* const before = reinterpret_cast<const double*>(runs.before);
    double surer[(kBlockRows + 1) * kOutcomes];
    const int size = (runs.run_of[runs.count - 1] + 1) * kOutcomes;
    for (int at = 0; at < size; ++at) surer[at] = before[at] + before[at + kOutcomes];
    surer[size] = 0;
    // Read one place on, the right rows meet the wrong ones. The other two lanes are not used.
    const auto add_run = [&](int run, Runs<kOutcomes>::Sums& sums) {
      Runs<kOutcomes>::Sums right;
      memcpy(&right, surer + run * kOutcomes + kRight, sizeof(right));
      sums += (runs.before[run + 1] - runs.before[run]) * right;
    };
    int run = 0;
    for (; run + 4 <= runs.ended; run += 4) {
      for (int turn = 0; turn < 4; ++turn) add_run(run + turn, with_all[turn]);
    }
    for (; run < runs.ended; ++run) add_run(run, with_all[0]);

    const uint8_t* const flags = runs.flags;
    for_each_member(rows, runs.begin, runs.count, [&](int i, uint32_t group) {
      const uint32_t outcome = flags[i] % kOutcomes, at = group * kOutcomes + outcome;
      const int64_t run = runs.id_of(i);
      const double weight = runs.weights[i];
      PairCell& own = cells[at];
      own.with_surer += weight * cells[at ^ kRight].rows.before(run);
      own.with_all += weight * surer[runs.run_of[i] * kOutcomes + (outcome ^ kRight)];
      own.rows.add(run, weight);
    });
  }
  for (uint32_t outcome = 0; outcome < kOutcomes; outcome += kPositive) {
    const double wrong = runs.total()[outcome], right = runs.total()[outcome + kRight];
    double pairs = 0;
    for (const auto& sums : with_all) pairs += sums[outcome];
    PairCell* const all = cells + rows.num_groups * kOutcomes + outcome;
    all[0] = {GroupWeight::of(wrong), 0, pairs};
    all[kRight] = {GroupWeight::of(right), 0, greater(2 * wrong * right - pairs, 0.0)};
  }
}

__attribute__((flatten)) void add_risks(const RiskInput& input, RowRange segment, RiskSums& sums) {
  Runs<2> runs(input.rows, segment, kSeenAndWrong, Runs<2>::Sums{sums.weight, sums.errors});
  while (runs.next_block()) {
    const int count = runs.ended;
    if (count <= 0) continue;
    double weight[kBlockRows + 1], errors[kBlockRows + 1], risk[kBlockRows + 1];
    for (int run = 0; run <= count; ++run) {
      const double* const before = reinterpret_cast<const double*>(runs.before) + 2 * run;
      weight[run] = before[0];
      errors[run] = before[1];
      risk[run] = errors[run] / weight[run];
    }
    if (weight[0] == 0) risk[0] = risk[1];  // The curve starts level.
    const auto span = [&](int run) { return weight[run + 1] - weight[run]; };
    sums.steps += sum_over(count, [&](int run) { return span(run) * risk[run + 1]; });
    sums.trapezoids +=
        sum_over(count, [&](int run) { return span(run) * (risk[run] + risk[run + 1]); }) / 2;
    sums.error_trapezoids +=
        sum_over(count, [&](int run) { return span(run) * (errors[run] + errors[run + 1]); }) / 2;
    int within = 0;
    for (int run = 1; run <= count; ++run) {
      within = greater(within, run & mask_if(risk[run] <= input.max_risk));
    }
    if (within) sums.within_risk = weight[within];
  }
  sums.weight = runs.total()[0];
  sums.errors = runs.total()[1];
}

__attribute__((flatten)) void list_positives(const PositivesInput& input, RowRange segment,
                                             Listing* groups) {
  const RankedRows rows = input.rows;
  Listing& all = groups[rows.num_groups];
  const auto append = [&](Listing& list, int64_t row, double weight_before) {
    if (list.next >= list.end) return;
    input.places[list.next] = static_cast<int32_t>(row);
    input.weight_before[list.next++] = weight_before;
  };

  Runs<2> runs(rows, segment, kSeenAndRight, Runs<2>::Sums{all.rows.seen[0], 0});
  while (runs.next_block()) {
    const uint8_t* const flags = runs.flags;
    if (!rows.groups.data) {
      uint8_t listed[kBlockRows];
      Listing list = all;
      for (int p = 0, size = list_rows(flags, kPositive, runs.count, listed); p < size; ++p) {
        append(list, runs.begin + listed[p], runs.before[runs.run_of[listed[p]]][0]);
      }
      all = list;
      continue;
    }

    struct {
      int32_t row;
      uint32_t group;
      double weight_before;
    } found[kBlockRows];
    int waiting = 0;
    const auto append_waiting = [&] {
      for (int f = 0; f < waiting; ++f) {
        append(groups[found[f].group], runs.begin + found[f].row, found[f].weight_before);
      }
      waiting = 0;
    };
    for_each_member(rows, runs.begin, runs.count, [&](int i, uint32_t group) {
      found[waiting] = {i, group, groups[group].rows.add(runs.id_of(i), runs.weights[i])};
      waiting += flags[i] / kPositive & 1;
      if (__builtin_expect(waiting == kBlockRows, 0)) append_waiting();
    });
    append_waiting();
  }
  all.rows.seen[0] = runs.total()[0];
}

}  // namespace

void add_sum_loops(Loops& loops) {
  loops.ranked.pairs = add_pairs;
  loops.ranked.risk = add_risks;
  loops.ranked.positives = list_positives;
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
