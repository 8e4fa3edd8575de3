// The small scans of ranked rows: each segment on its own, and then their sums in order.
#include "cpu/huge_pages.h"
#include "cpu/ranked_segments.h"

namespace fairsel {

// Pairs between two segments follow from their counts alone, so no segment needs earlier counts.
template <>
void Backend<Cpu>::ranked_pairs(const Context& context, const PairsInput& input) {
  using namespace cpu;
  const RankedSegments segments(context, input.rows);
  const int64_t all = input.rows.num_groups * kOutcomes, size = all + kOutcomes;
  PerSegment<PairCell> cells(segments.size(), size);
  segments.for_each([&](int64_t s, RowRange rows) { loops().ranked.pairs(input, rows, cells[s]); });

  std::vector<double> seen(size), with_surer(size), with_all(size);
  for (int64_t s = 0; s < segments.size(); ++s) {
    for (int64_t at = 0; at < size; ++at) {
      const PairCell& cell = cells[s][at];
      with_surer[at] += cell.with_surer + cell.rows.seen[0] * seen[at ^ kRight];
      with_all[at] += cell.with_all / 2 + cell.rows.seen[0] * seen[all + (at ^ kRight) % kOutcomes];
    }
    for (int64_t at = 0; at < size; ++at) seen[at] += cells[s][at].rows.seen[0];
  }
  for (int64_t at = 0; at < size; ++at) {
    // The pairs in which neither row is strictly surer are the tied ones.
    const double tied = seen[at] * seen[at ^ kRight] - with_surer[at] - with_surer[at ^ kRight];
    double* const out = input.out + at / kOutcomes * 3 * kOutcomes + at % kOutcomes;
    out[0] = seen[at];
    out[kOutcomes] = at < all ? with_surer[at] + std::max(tied, 0.0) / 2 : with_all[at];
    out[2 * kOutcomes] = with_all[at];
  }
}

template <>
void Backend<Cpu>::ranked_risk(const Context& context, const RiskInput& input) {
  using namespace cpu;
  const RankedSegments segments(context, input.rows);
  const double* const counts = segments.counts_before(true);
  std::vector<RiskSums> parts(segments.size());
  segments.for_each([&](int64_t s, RowRange rows) {
    const double* const before = counts + s * kOutcomes;
    RiskSums sums{total_of(before), before[0] + before[kPositive], 0, 0, 0, 0};
    loops().ranked.risk(input, rows, sums);
    parts[s] = sums;
  });
  RiskSums sums{parts.back().weight, parts.back().errors, 0, 0, 0, 0};
  for (const RiskSums& part : parts) {
    sums.steps += part.steps;
    sums.trapezoids += part.trapezoids;
    sums.error_trapezoids += part.error_trapezoids;
    sums.within_risk = std::max(sums.within_risk, part.within_risk);
  }
  memcpy(input.out, &sums, sizeof(sums));
}

template <>
void Backend<Cpu>::ranked_positives(const Context& context, const PositivesInput& input) {
  using namespace cpu;
  const RankedSegments segments(context, input.rows);
  const int64_t lists = input.rows.num_groups + 1;
  const double* const counts = segments.counts_before(false);
  const double* const weights = input.rows.weights ? segments.counts_before(true) : counts;
  prefer_huge_pages(input.places, input.starts[lists] * sizeof(*input.places));
  prefer_huge_pages(input.weight_before, input.starts[lists] * sizeof(*input.weight_before));
  PerSegment<Listing> listings(segments.size(), lists);
  segments.for_each([&](int64_t s, RowRange rows) {
    for (int64_t list = 0; list < lists; ++list) {
      const int64_t at = (s * lists + list) * kOutcomes, earlier = positives_of(counts + at);
      listings[s][list] = {GroupWeight::of(total_of(weights + at)), input.starts[list] + earlier,
                           input.starts[list + 1]};
    }
    loops().ranked.positives(input, rows, listings[s]);
  });
  for (int64_t list = 0; list < lists; ++list) {
    input.group_weights[list] = listings[segments.size() - 1][list].rows.seen[0];
  }
}

}  // namespace fairsel
