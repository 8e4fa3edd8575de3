// One thread for each draw and segment. Neighbouring threads take neighbouring draws, and so read
// the same rows. See Note [Draws in lanes].
#include "common/backend.h"
#include "cuda/stream.cuh"

namespace fairsel {
namespace cuda {
namespace {

constexpr int kThreads = 64;
constexpr int64_t kSegmentRows = 256;
constexpr int64_t kMostSegments = 2048;  // Two of the steps walk through them one by one.
constexpr int64_t kEnoughTasks = 1 << 16;

template <ScanStep kStep>
__global__ void __launch_bounds__(kThreads, 1) run_step(ScanPlan plan) {
  for (int64_t item = grid_thread(); item < plan.items(kStep); item += grid_threads()) {
    RankedScan<OneLane>(plan, item).run(kStep);
  }
}

template <ScanStep kStep>
void launch_step(const Stream& stream, const ScanPlan& plan) {
  stream.launch(run_step<kStep>, blocks_for(plan.items(kStep), kThreads), kThreads, plan);
}

}  // namespace
}  // namespace cuda

template <>
void Backend<Cuda>::scan_ranked(const Context& context, const ScanInput& input, double* totals) {
  using namespace cuda;
  const Stream stream(context);
  const RankedRows& rows = input.rows;
  // Each task keeps some state for every group, which must stay small beside the rows.
  const int64_t segments = lesser(rows.size / (kSegmentRows + 8 * rows.num_groups),
                                  kEnoughTasks / input.draws / ceil_div(rows.num_groups, 32));
  ScanPlan plan{input,
                input.draws,
                lesser(greater<int64_t>(segments, 1), kMostSegments),
                tree_leaves(rows.num_groups),
                nullptr,
                totals};
  plan.memory = stream.scratch<double>(plan.doubles());
  launch_step<ScanStep::kCount>(stream, plan);
  launch_step<ScanStep::kAccumulate>(stream, plan);
  launch_step<ScanStep::kScan>(stream, plan);
  launch_step<ScanStep::kGather>(stream, plan);
}

}  // namespace fairsel
