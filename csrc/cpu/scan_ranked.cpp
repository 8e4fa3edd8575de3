// Threads share out the draws or, where there is only one, the segments of its rows.
#include <algorithm>

#include "common/backend.h"
#include "cpu/parallel.h"

namespace fairsel {
namespace cpu {
namespace {

// Not the thread count, on which the rounding of the sums would then depend.
constexpr int64_t kMostSegments = 16;
constexpr int64_t kSegmentRows = 1 << 14;

__attribute__((flatten)) void run_one_lane(const ScanPlan& plan, ScanStep step, int64_t item) {
  RankedScan<OneLane>(plan, item).run(step);
}

}  // namespace
}  // namespace cpu

template <>
void Backend<Cpu>::scan_ranked(const Context& context, const ScanInput& input, double* totals) {
  using namespace cpu;
  const RankedRows& rows = input.rows;
  const bool is_drawn = input.order || input.sources;
  const DrawLoops lanes = is_drawn ? loops().draws : DrawLoops{1, run_one_lane};
  const int64_t segments = rows.size / (kSegmentRows + 32 * rows.num_groups);
  ScanPlan plan{input,
                ceil_div(input.draws, lanes.count),
                is_drawn ? 1 : std::clamp<int64_t>(segments, 1, kMostSegments),
                tree_leaves(rows.num_groups),
                nullptr,
                totals};
  plan.memory = context.scratch<double>(lanes.count * plan.doubles());
  const int threads = threads_for(context, rows.size * plan.batches, 2 * kSegmentRows);
  for (ScanStep step :
       {ScanStep::kCount, ScanStep::kAccumulate, ScanStep::kScan, ScanStep::kGather}) {
    parallel_for(threads, plan.items(step),
                 [&](int64_t item, int) { lanes.run(plan, step, item); });
  }
}

}  // namespace fairsel
