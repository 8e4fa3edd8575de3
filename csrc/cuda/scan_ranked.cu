// The scans of ranked rows, with one thread for each draw and segment. Neighbouring threads take
// neighbouring draws, and so read the same rows. See Note [Even segments].
#include "common/backend.h"
#include "cuda/ranked_jobs.cuh"
#include "cuda/stream.cuh"

namespace fairsel {
namespace cuda {
namespace {

constexpr int kThreads = 64;
constexpr int64_t kSegmentRows = 32;
constexpr int64_t kEnoughTasks = 1 << 17;  // More than any card runs at once.

template <typename Job>
using Tasks = ScanTasks<typename Job::Input>;

template <typename Job, ScanStep kStep>
__global__ void __launch_bounds__(kThreads, 1) run_items(Tasks<Job> tasks) {
  for (int64_t item = grid_thread(); item < tasks.items(kStep); item += grid_threads()) {
    RunScan<Job>(tasks, item).run(kStep);
  }
}

template <typename Job>
void scan(const Context& context, const typename Job::Input& input, int64_t draws = 1) {
  const Stream stream(context);
  const RankedRows& rows = input.rows;
  // Each task keeps some state for every group. In all, that stays under 32 bytes a row or 256 MiB.
  const int64_t size = task_size<Job>(rows.num_groups);
  const int64_t affordable = greater<int64_t>(4 * rows.size, 32 << 20) / size;
  const int64_t wanted = lesser(rows.size / (kSegmentRows + 2 * rows.num_groups),
                                lesser(affordable, kEnoughTasks) / draws);
  const int64_t segments = greater<int64_t>(wanted, 1);
  void* memory = stream.scratch<double>(draws * segments * size);
  using Kernel = void (*)(Tasks<Job>);
  const Kernel kernels[] = {run_items<Job, ScanStep::kCount>, run_items<Job, ScanStep::kSweepUp>,
                            run_items<Job, ScanStep::kSweepDown>, run_items<Job, ScanStep::kScan>,
                            run_items<Job, ScanStep::kGather>};
  run_steps(Tasks<Job>{input, draws, segments, size, memory, 1}, [&](auto& tasks, ScanStep step) {
    stream.launch(kernels[static_cast<int>(step)], blocks_for(tasks.items(step), kThreads),
                  kThreads, tasks);
  });
}

}  // namespace
}  // namespace cuda

template <>
void Backend<Cuda>::scan_ranked(const Context& context, const ScanInput& input) {
  cuda::scan<AreasJob<OneLane>>(context, input, input.draws);
}

template <>
void Backend<Cuda>::ranked_pairs(const Context& context, const PairsInput& input) {
  cuda::scan<cuda::PairsJob>(context, input);
}

template <>
void Backend<Cuda>::ranked_risk(const Context& context, const RiskInput& input) {
  cuda::scan<cuda::RiskJob>(context, input);
}

template <>
void Backend<Cuda>::ranked_positives(const Context& context, const PositivesInput& input) {
  cuda::scan<cuda::PositivesJob>(context, input);
}

}  // namespace fairsel
