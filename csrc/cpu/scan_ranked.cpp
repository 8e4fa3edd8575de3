// The areas of ranked rows. Threads share out the draws or, where there are none, the segments.
#include "cpu/ranked_segments.h"

namespace fairsel {
namespace cpu {
namespace {

void scan_draws(const Context& context, const ScanInput& input) {
  const RankedLoops& ranked = loops().ranked;
  const int64_t batches = ceil_div(input.draws, ranked.lanes);
  const int64_t size = task_size<AreasJob<OneLane>>(input.rows.num_groups);
  void* memory = context.scratch<double>(batches * size * ranked.lanes);
  const int threads = threads_for(context, input.rows.size * batches, 1 << 15);
  run_steps<ScanInput>({input, batches, 1, size, memory, 1}, [&](auto& tasks, ScanStep step) {
    parallel_for(threads, tasks.items(step),
                 [&](int64_t item, int) { ranked.drawn_areas(tasks, step, item); });
  });
}

AreaTally tally_of(const double* weights, const double* counts) {
  AreaTally tally{};
  tally.rows = GroupWeight::of(total_of(weights));
  tally.right = weights[kRight] + weights[kPositive | kRight];
  tally.positives = positives_of(weights);
  tally.true_positives = weights[kPositive | kRight];
  tally.positive_rows = positives_of(counts);
  return tally;
}

void scan_once(const Context& context, const ScanInput& input) {
  const RankedSegments segments(context, input.rows);
  const int64_t groups = input.rows.num_groups, size = segments.size();
  const double* const counts = segments.counts_before(false);
  const double* const weights = input.rows.weights ? segments.counts_before(true) : counts;
  const auto cell = [&](int64_t s, int64_t group) {
    return (s * (groups + 1) + group) * kOutcomes;
  };
  PerSegment<AreaTally> tallies(size, groups + 1);
  PerSegment<Range<double>> trees(size, 2 * tree_leaves(groups));
  PerSegment<int32_t> touched(size, groups + 1);
  std::vector<double> gap_sums(size);
  segments.for_each([&](int64_t s, RowRange rows) {
    for (int64_t group = 0; group <= groups; ++group) {
      tallies[s][group] = tally_of(weights + cell(s, group), counts + cell(s, group));
    }
    AreaSegment segment{tallies[s][groups], 0, tallies[s], trees[s], touched[s]};
    loops().ranked.areas(input, rows, segment);
    tallies[s][groups] = segment.all;
    gap_sums[s] = segment.gap_sum;
  });

  for (int64_t group = 0; group <= groups; ++group) {
    double* const out = input.out + group * (int{kAreaCounts} + kAreaSums);
    const AreaTally& last = tallies[size - 1][group];
    out[kSeen] = last.rows.seen[0];
    out[kSeenRight] = last.right;
    out[kPositives] = last.positives;
    out[kTruePositives] = last.true_positives;
    out[kPositiveRows] = positives_of(counts + cell(size, group));
    double* const sums = out + kAreaCounts;
    std::fill_n(sums, kAreaSums, 0.0);
    for (int64_t s = 0; s < size; ++s) {
      const AreaTally& tally = tallies[s][group];
      sums[kAccuracySum] += tally.accuracy_sum;
      sums[kDefinedFrom] += tally.defined_from;
      sums[kLeadSum] += tally.lead_sum;
      sums[kLeadWeight] += tally.lead_weight;
      if (group == groups) sums[kGapSum] += gap_sums[s];
    }
  }
}

}  // namespace
}  // namespace cpu

template <>
void Backend<Cpu>::scan_ranked(const Context& context, const ScanInput& input) {
  input.is_drawn() ? cpu::scan_draws(context, input) : cpu::scan_once(context, input);
}

}  // namespace fairsel
