// Both areas: sort, count the rows before each segment, then scan every segment with one warp.
// All sums are integers, so the result has the same bits as the CPU's: Note [Order-free sums].
#include "common/backend.h"
#include "cuda/segment_scan.cuh"
#include "cuda/sort_rows.cuh"
#include "cuda/tag_counts.cuh"

namespace fairsel {
namespace cuda {
namespace {

constexpr int kScanWarps = 4;
constexpr int kFinishThreads = 256;
constexpr int64_t kMinSegmentRows = 512;
constexpr int64_t kMaxSegments = 8192;

template <typename Sorted>
__global__ void __launch_bounds__(kCountThreads) count_segments(Sorted sorted, ScanPlan plan) {
  const int64_t segment = blockIdx.x, tags = int64_t{plan.groups} * kOutcomes;
  const int64_t begin = plan.begin_of(segment), end = plan.begin_of(segment + 1);
  const int64_t last_run = run_edge(sorted, end - 1, -1, end - 1 - begin);
  count_tags(sorted, begin, last_run, tags, plan.counts + 2 * segment + 1, plan.pieces());
  count_tags(sorted, last_run, end, tags, plan.counts + 2 * segment + 2, plan.pieces());
}

template <typename Sorted, bool kFitsShared>
__global__ void __launch_bounds__(kScanWarps* kWarp, kFitsShared&& kOnHopper ? 6 : 4)
    scan_segments(Sorted sorted, ScanPlan plan) {
  __shared__ WarpMemory memories[kScanWarps];
  WarpMemory& memory = memories[threadIdx.x / kWarp];
  const int64_t segment = grid_thread() / kWarp;
  if (segment >= plan.segments) return;
  const GroupState state = kFitsShared ? GroupState{memory.accuracy, memory.precision, memory.tree}
                                       : GroupState{plan.states.accuracy + segment * plan.groups,
                                                    plan.states.precision + segment * plan.groups,
                                                    plan.states.tree + segment * 2 * plan.leaves};
  scan_segment(sorted, plan, segment, state, memory);
}

// One warp for each group, and one for the overall areas. A lane takes one copy of the sums.
__global__ void __launch_bounds__(kFinishThreads) finish_areas(ScanPlan plan, AreasOutput out) {
  const int64_t group = grid_thread() / kWarp;
  if (group > plan.groups) return;
  const auto total = [&](int64_t entry) {
    const int64_t at = lane_id() * (plan.groups + int64_t{2}) + entry;
    return (lane_id() < plan.copies ? plan.sums[at] : AtomicSum{}).over_warp().value();
  };
  const FixedSum area = total(group), gap_area = group == plan.groups ? total(group + 1) : 0;
  if (lane_id() != 0) return;
  if (group == plan.groups) {
    write_overall_areas(out.areas + 2 * group, area, gap_area, plan.rows);
  } else {
    const uint32_t* counts = plan.counts_at(group, plan.pieces() - 1);
    for (uint32_t outcome = 0; outcome < kOutcomes; ++outcome) {
      out.counts[group * kOutcomes + outcome] = counts[outcome * plan.pieces()];
    }
    write_group_areas(out.areas + 2 * group, area, accuracy_tally(counts, plan.pieces()).seen,
                      plan.defined_rows[group], plan.rows);
  }
}

__global__ void __launch_bounds__(kFinishThreads) pack_tags(RankedRecords ranked, uint32_t* tags) {
  for (int64_t row = grid_thread(); row < ranked.rows.size; row += grid_threads()) {
    tags[row] = ranked.tag(row);
  }
}

ScanPlan plan_scan(const Stream& stream, AreasInput rows) {
  // A segment keeps up to 128 bytes for each group. In all, that stays under 4 bytes a row or 64
  // MiB.
  const int64_t groups = rows.groups;
  const int64_t affordable = greater<int64_t>(4 * rows.size, 64 << 20) / (128 * groups);
  const int64_t wanted = lesser(greater<int64_t>(affordable, 1), kMaxSegments);
  const int64_t segment_rows =
      greater(ceil_div(rows.size, wanted * kWarp) * kWarp, kMinSegmentRows);

  ScanPlan plan{};
  plan.rows = rows.size;
  plan.segment_rows = lesser(segment_rows, rows.size);
  plan.segments = ceil_div(rows.size, segment_rows);
  plan.groups = groups;
  plan.leaves = tree_leaves(groups);
  plan.min_count = rows.min_count;
  plan.unknown_group = rows.unknown_group;
  plan.copies = lesser<int64_t>(plan.segments, kWarp);
  // One allocation and one launch clear all three, with the sums first for their alignment.
  const int64_t sums = plan.copies * (groups + 2), counts = groups * kOutcomes * plan.pieces();
  plan.sums = stream.zeros<AtomicSum>(sums + ceil_div(4 * (counts + groups), sizeof(AtomicSum)));
  plan.counts = reinterpret_cast<uint32_t*>(plan.sums + sums);
  plan.defined_rows = reinterpret_cast<int32_t*>(plan.counts + counts);
  if (groups > kSharedGroups) {
    plan.states = {stream.scratch<AccuracyTally>(plan.segments * groups),
                   stream.scratch<PrecisionTally>(plan.segments * groups),
                   stream.scratch<Extremes>(plan.segments * int64_t{2} * plan.leaves)};
  }
  return plan;
}

template <typename Sorted>
void scan_areas(const Stream& stream, AreasInput rows, Sorted sorted, AreasOutput out) {
  const ScanPlan plan = plan_scan(stream, rows);
  stream.launch(count_segments<Sorted>, plan.segments, kCountThreads, sorted, plan);
  accumulate(stream, plan.counts, rows.groups * kOutcomes, plan.pieces());
  stream.launch(
      plan.groups <= kSharedGroups ? scan_segments<Sorted, true> : scan_segments<Sorted, false>,
      ceil_div(plan.segments, kScanWarps), kScanWarps * kWarp, sorted, plan);
  stream.launch(finish_areas, ceil_div(plan.groups + 1, kFinishThreads / kWarp), kFinishThreads,
                plan, out);
}

}  // namespace
}  // namespace cuda

template <>
bool Backend<Cuda>::coverage_areas(const Context& context, const ScoredRows& rows,
                                   int32_t min_count, AreasOutput out) {
  const cuda::Stream stream(context);
  return cuda::with_sorted_rows(stream, rows, [&](auto sorted) {
    cuda::scan_areas(stream, {rows.size, rows.groups.count, rows.unknown_group, min_count}, sorted,
                     out);
  });
}

template <>
void Backend<Cuda>::ranked_areas(const Context& context, const RankedRecords& ranked,
                                 int32_t min_count, AreasOutput out) {
  using namespace cuda;
  const Stream stream(context);
  const int64_t size = ranked.rows.size, groups = ranked.rows.num_groups;
  uint32_t* const tags = stream.scratch<uint32_t>(size);
  stream.launch(pack_tags, blocks_for(size, kFinishThreads), kFinishThreads, ranked, tags);
  // As the sort's own columns, which spares compiling the scan again. It only reads the keys.
  void* const keys = const_cast<void*>(ranked.confidence.data);
  const AreasInput rows{size, groups + 1, groups, min_count};
  if (ranked.has_wide_keys()) {
    scan_areas(stream, rows, Columns<WideRecord>{static_cast<uint64_t*>(keys), tags}, out);
  } else {
    scan_areas(stream, rows, Columns<NarrowRecord>{static_cast<uint32_t*>(keys), tags}, out);
  }
}

}  // namespace fairsel
