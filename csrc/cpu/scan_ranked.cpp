// The scans of ranked rows. Threads share out the draws or, where there is only one, the segments.
#include <algorithm>

#include "common/backend.h"
#include "cpu/parallel.h"

namespace fairsel {
namespace cpu {
namespace {

// Not the thread count, on which the rounding of the sums would then depend.
constexpr int64_t kMostSegments = 16;
constexpr int64_t kSegmentRows = 1 << 14;

// `Job` gives the size of a task's state, and `run` runs its items in `lanes` lanes.
template <typename Job, typename Input>
void scan(const Context& context, const Input& input, RunItem<Input> run, int64_t draws = 1,
          int lanes = 1) {
  const RankedRows& rows = input.rows;
  const int64_t wanted = lanes > 1 ? 1 : rows.size / (kSegmentRows + 32 * rows.num_groups);
  const int64_t segments = std::clamp<int64_t>(wanted, 1, kMostSegments);
  const int64_t batches = ceil_div(draws, lanes), size = task_size<Job>(rows.num_groups);
  void* memory = context.scratch<double>(batches * segments * size * lanes);
  const int threads = threads_for(context, rows.size * batches, 2 * kSegmentRows);
  run_steps<Input>({input, batches, segments, size, memory, 1}, [&](auto& tasks, ScanStep step) {
    parallel_for(threads, tasks.items(step), [&](int64_t item, int) { run(tasks, step, item); });
  });
}

}  // namespace
}  // namespace cpu

template <>
void Backend<Cpu>::scan_ranked(const Context& context, const ScanInput& input) {
  const cpu::RankedLoops& loops = cpu::loops().ranked;
  const bool drawn = input.is_drawn();
  cpu::scan<AreasJob<OneLane, false>>(context, input, drawn ? loops.drawn_areas : loops.areas,
                                      input.draws, drawn ? loops.lanes : 1);
}

template <>
void Backend<Cpu>::ranked_pairs(const Context& context, const PairsInput& input) {
  cpu::scan<PairsJob>(context, input, cpu::loops().ranked.pairs);
}

template <>
void Backend<Cpu>::ranked_risk(const Context& context, const RiskInput& input) {
  cpu::scan<RiskJob>(context, input, cpu::loops().ranked.risk);
}

template <>
void Backend<Cpu>::ranked_positives(const Context& context, const PositivesInput& input) {
  cpu::scan<PositivesJob>(context, input, cpu::loops().ranked.positives);
}

}  // namespace fairsel
