#include "cpu/tables.h"

#include <algorithm>

#include "cpu/parallel.h"

namespace fairsel::cpu {

void scan_steps(const Context& context, const StepTables& tables) {
  const int64_t batches = ceil_div(tables.draws, kStepDraws);
  const int threads = std::min<int64_t>(
      threads_for(context, tables.steps * tables.lines * tables.draws, 1 << 14), batches);
  const int64_t size = tables.lines * kStepMemory;
  double* const memory = context.scratch<double>(threads * size);
  parallel_for(threads, batches, [&](int64_t batch, int thread) {
    loops().ranked.scan_steps(tables, batch * kStepDraws, memory + thread * size);
  });
}

void cluster_moments(const Context& context, const ClusterTables& tables, double* out) {
  // Not the thread count, on which the rounding of the sums would then depend.
  const int64_t segments = std::clamp<int64_t>(tables.clusters / 256, 1, 16);
  const int64_t size = tables.lines * tables.outcomes * tables.outcomes;
  double* const parts = context.scratch<double>(segments * size);
  const int threads = threads_for(context, tables.clusters * size, 1 << 18);
  parallel_for(threads, segments, [&](int64_t segment, int) {
    std::fill_n(parts + segment * size, size, 0.0);
    loops().ranked.add_moments(tables, part_of(tables.clusters, segment, segments),
                               parts + segment * size);
  });
  std::copy_n(parts, size, out);
  for (int64_t segment = 1; segment < segments; ++segment) {
    for (int64_t at = 0; at < size; ++at) out[at] += parts[segment * size + at];
  }
}

}  // namespace fairsel::cpu
