// The loops over tables of counts: the scan of a batch of draws by step, and moments over clusters.
#include "cpu/isa/loops.h"
#include "cpu/isa/multiply.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

using Draws = double[kStepDraws];

FAIRSEL_INLINE double share(double part, double whole) { return part / greater(whole, 1e-300); }

// Draws past the last read as 0.
template <typename Real>
FAIRSEL_INLINE void read(const Real* __restrict from, int count, double* __restrict to) {
  if (count == kStepDraws) {
    for (int d = 0; d < kStepDraws; ++d) to[d] = from[d];
  } else {
    for (int d = 0; d < kStepDraws; ++d) to[d] = d < count ? from[d] : 0;
  }
}

// Returns `size` cells for a batch of draws, from one step's [buckets, size].
template <typename Real>
const Real* resampled(const StepTables& tables, const Real* by_bucket, int64_t size, int64_t first,
                      int count, Real* out) {
  const Real* const copies = static_cast<const Real*>(tables.copies) + first;
  multiply(Product<Real>{size, tables.buckets, count, by_bucket, 1, size, copies, tables.draws, out,
                         kStepDraws, false});
  return out;
}

// Takes each step as one run. The inner loops run over the draws.
template <typename Real>
FAIRSEL_INLINE void scan(const StepTables tables, const Real* weights, int64_t first,
                         double* memory) {
  const int count = lesser<int64_t>(kStepDraws, tables.draws - first);
  const int64_t all = tables.lines - 1;
  // With spans, the tables hold only the predicted positives.
  const int first_outcome = tables.spans ? kPositive : 0, outcomes = kOutcomes - first_outcome;
  const auto totals_of = [&](int64_t line) {
    return reinterpret_cast<Draws*>(memory + line * kStepTotals * kStepDraws);
  };
  memset(memory, 0, tables.lines * kStepTotals * sizeof(Draws));

  const int64_t cells = tables.lines * outcomes, stride = tables.copies ? kStepDraws : tables.draws;
  Real* const products = reinterpret_cast<Real*>(totals_of(tables.lines));

  for (int64_t step = 0; step < tables.steps; ++step) {
    const Real *own, *own_rows = static_cast<const Real*>(tables.positive_rows);
    if (tables.copies) {
      own =
          resampled(tables, weights + step * tables.buckets * cells, cells, first, count, products);
      if (own_rows) {
        own_rows = resampled(tables, own_rows + step * tables.buckets * tables.lines, tables.lines,
                             first, count, products + cells * kStepDraws);
      }
    } else {
      own = weights + step * cells * tables.draws + first;
      if (own_rows) own_rows += step * tables.lines;
    }
    Draws span{}, pooled{}, highest{}, lowest{};
    for (int64_t line = all; line >= 0; --line) {
      Draws entering[kOutcomes], rows, positives, precision;
      for (int k = 0; k < outcomes; ++k) {
        read(own + (line * outcomes + k) * stride, count, entering[first_outcome + k]);
      }
      const double* const true_positives = entering[kPositive | kRight];
      for (int d = 0; d < kStepDraws; ++d) {
        rows[d] = positives[d] = entering[kPositive][d] + true_positives[d];
      }
      if (own_rows && tables.copies) {
        read(own_rows + line * stride, count, rows);
      } else if (own_rows) {
        for (double& each : rows) each = own_rows[line];
      }

      Draws* const counts = totals_of(line);
      Draws* const sums = counts + kAreaCounts;
      for (int d = 0; d < kStepDraws; ++d) {
        counts[kPositiveRows][d] += rows[d];
        precision[d] = share(counts[kTruePositives][d] += true_positives[d],
                             counts[kPositives][d] += positives[d]);
      }
      if (line == all) {
        for (int d = 0; d < kStepDraws; ++d) {
          pooled[d] = precision[d], highest[d] = -1, lowest[d] = 2;
          span[d] = tables.spans ? tables.spans[step] : 0;
        }
      }
      if (tables.spans) {
        for (int d = 0; d < kStepDraws; ++d) {
          const double counted = counts[kPositiveRows][d] >= tables.min_count ? positives[d] : 0;
          sums[kLeadSum][d] += counted * (precision[d] - pooled[d]);
          sums[kLeadWeight][d] += counted;
        }
      } else {
        for (int d = 0; d < kStepDraws; ++d) {
          const double seen = entering[0][d] + entering[kRight][d] + positives[d];
          const double right = entering[kRight][d] + true_positives[d];
          sums[kAccuracySum][d] +=
              seen * share(counts[kSeenRight][d] += right, counts[kSeen][d] += seen);
          span[d] = line == all ? seen : span[d];
        }
      }
      for (int d = 0; d < kStepDraws; ++d) {
        const bool is_defined = counts[kPositiveRows][d] >= tables.min_count;
        sums[kDefinedFrom][d] += is_defined ? 0 : span[d];
        if (line == all) continue;
        highest[d] = greater(highest[d], is_defined ? precision[d] : -1);
        lowest[d] = lesser(lowest[d], is_defined ? precision[d] : 2);
      }
    }
    double* const gap_sum = totals_of(all)[int{kAreaCounts} + kGapSum];
    for (int d = 0; d < kStepDraws; ++d) {
      gap_sum[d] += span[d] * greater(highest[d] - lowest[d], 0.0);
    }
  }
  for (int64_t d = 0, size = tables.lines * kStepTotals; d < count; ++d) {
    for (int64_t at = 0; at < size; ++at) {
      tables.out[(first + d) * size + at] = memory[at * kStepDraws + d];
    }
  }
}

void scan_steps(const StepTables& tables, int64_t first, double* memory) {
  if (tables.weights.dtype == Dtype::kFloat32) {
    scan(tables, static_cast<const float*>(tables.weights.data), first, memory);
  } else {
    scan(tables, static_cast<const double*>(tables.weights.data), first, memory);
  }
}

void add_moments(const ClusterTables& tables, RowRange clusters, double* out) {
  constexpr int64_t kClusters = 32;  // So few stay in cache while each line is read in turn.
  const int64_t size = tables.outcomes, step = tables.lines * size;
  for (int64_t begin = clusters.begin; begin < clusters.end; begin += kClusters) {
    for (int64_t line = 0; line < tables.lines; ++line) {
      const int64_t at = begin * step + line * size;
      multiply(Product<double>{size, lesser(kClusters, clusters.end - begin), size,
                               tables.first + at, 1, step, tables.second + at, step,
                               out + line * size * size, size, true});
    }
  }
}

}  // namespace

void add_table_loops(Loops& loops) {
  loops.ranked.scan_steps = scan_steps;
  loops.ranked.add_moments = add_moments;
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
