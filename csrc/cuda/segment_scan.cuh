// One warp's scan of a segment of sorted rows, 32 at a time. It fuses the overall accuracy, every
// group's accuracy and the precision gap; no curve is stored. Lanes whose rows share a group find
// each other with a match, so the cost does not grow with the number of groups.
//
// Segments have a fixed length, so that heavy ties stay parallel, and may split a run. Rows of a
// run that is still open are left pending, for the next segment to settle: Note [Ties in one pass].
#pragma once

#include "common/coverage.h"
#include "cuda/warp.cuh"

namespace fairsel::cuda {

struct GroupState {
  AccuracyTally* accuracy;    // [groups]
  PrecisionTally* precision;  // [groups]
  Extremes* tree;             // [2 * leaves]
};

struct ScanPlan {
  int32_t rows;
  int32_t segment_rows;
  int32_t segments;
  int32_t groups;
  int32_t leaves;
  int32_t min_count;
  int32_t unknown_group;
  // [tags, pieces]. Entry 2s counts the rows before segment s, and entry 2s + 1 adds those of the
  // segment that come before its last run.
  uint32_t* counts;
  GroupState states;  // For each segment; unused where the groups fit in shared memory.
  // [copies, groups + 2]: each group's area, then the accuracy's and the gap's. Segments take turns
  // among the copies, to spread their atomics.
  AtomicSum* sums;
  int32_t copies;
  int32_t* defined_rows;  // [groups]

  FAIRSEL_INLINE int64_t pieces() const { return 2 * int64_t{segments} + 1; }
  FAIRSEL_INLINE int64_t begin_of(int64_t segment) const {
    return lesser<int64_t>(segment * segment_rows, rows);
  }
  FAIRSEL_INLINE const uint32_t* counts_at(int64_t group, int64_t piece) const {
    return counts + group * kOutcomes * pieces() + piece;
  }
};

constexpr int kSharedGroups = 32;  // With more, the groups' state lives in global memory.
constexpr int kPrivateGroups =
    8;  // The areas of the first groups are summed by lane, not atomically.

struct WarpMemory {
  FixedSum group_areas[kPrivateGroups][kWarp];
  AccuracyTally accuracy[kSharedGroups];
  Extremes tree[2 * kSharedGroups];
  PrecisionTally precision[kSharedGroups];
  Positive queue[2 * kWarp];
};

// Positives are few, so they queue until there is one for every lane.
class GapScan {
 public:
  __device__ GapScan(const ScanPlan& plan, GroupState state, Positive* queue, int32_t from)
      : plan_(plan), state_(state), queue_(queue), from_(from), gap_(state.tree[1].gap()) {}

  __device__ __forceinline__ void push(bool is_positive, Positive positive) {
    const unsigned pushing = __ballot_sync(kAllLanes, is_positive);
    const int place = head_ + queued_ + __popc(pushing & lanes_below(lane_id()));
    if (is_positive) queue_[place % (2 * kWarp)] = positive;
    queued_ += __popc(pushing);
    if (queued_ >= kWarp) take(kWarp);
  }

  // This lane's share of the area, up to row `until`.
  __device__ FixedSum finish(int32_t until) {
    if (queued_ > 0) take(queued_);
    return area_ + (lane_id() == 0 ? weighted(gap_, until - from_) : 0);
  }

 private:
  __device__ __forceinline__ void take(int count) {
    const int lane = lane_id();
    const bool active = lane < count;
    __syncwarp();  // Other lanes wrote this lane's entry.
    const Positive positive = queue_[head_ + lesser(lane, count - 1)];
    head_ ^= kWarp;
    queued_ -= count;

    const int32_t group = positive.tag / kOutcomes;
    const unsigned peers = __match_any_sync(kAllLanes, active ? group : -1);
    const unsigned rights = __ballot_sync(kAllLanes, positive.tag & kRight);
    const bool is_last = active && lane == last_lane(peers);
    const Fixed before = state_.tree[plan_.leaves + group].highest;
    PrecisionTally tally = state_.precision[group];
    tally.positives += __popc(peers & lanes_up_to(lane));
    tally.right += __popc(peers & lanes_up_to(lane) & rights);
    const Fixed after = tally.precision(plan_.min_count);
    if (active && tally.positives == plan_.min_count) {
      plan_.defined_rows[group] = plan_.rows - positive.run;
    }

    // With these groups taken out, the root covers the others. Each lane then adds back each of
    // these groups, as it stood after the lane's own row.
    set_leaves(is_last, group, kUndefined);
    Extremes extremes = state_.tree[1];
    for (unsigned lasts = __ballot_sync(kAllLanes, is_last); lasts; lasts &= lasts - 1) {
      const unsigned members = __shfl_sync(kAllLanes, peers, first_lane(lasts));
      const unsigned so_far = members & lanes_up_to(lane);
      const Fixed latest = __shfl_sync(kAllLanes, after, so_far ? last_lane(so_far) : lane);
      const Fixed initial = __shfl_sync(kAllLanes, before, first_lane(lasts));
      extremes = extremes.with(Extremes::of(so_far ? latest : initial));
    }
    if (is_last) state_.precision[group] = tally;
    set_leaves(is_last, group, after);

    const Fixed gap = extremes.gap(), earlier_gap = __shfl_up_sync(kAllLanes, gap, 1);
    const int32_t earlier_run = __shfl_up_sync(kAllLanes, positive.run, 1);
    // Idle lanes repeat the last positive, so they span no rows.
    area_ += weighted(lane ? earlier_gap : gap_, positive.run - (lane ? earlier_run : from_));
    gap_ = __shfl_sync(kAllLanes, gap, count - 1);
    from_ = __shfl_sync(kAllLanes, positive.run, count - 1);
  }

  // The lanes that write must have different groups.
  __device__ __forceinline__ void set_leaves(bool writes, int32_t group, Fixed precision) {
    Extremes* const tree = state_.tree;
    int32_t node = plan_.leaves + group;
    __syncwarp();  // Every lane has read the tree and the tallies as they were.
    if (writes) tree[node] = Extremes::of(precision);
    for (int32_t width = plan_.leaves; width > 1; width /= 2) {
      node /= 2;
      const unsigned siblings = __match_any_sync(kAllLanes, writes ? node : -1);
      writes = writes && lane_id() == first_lane(siblings);
      __syncwarp();  // Both children are written before their parent is.
      if (writes) tree[node] = tree[2 * node].with(tree[2 * node + 1]);
    }
    __syncwarp();  // The root is written before it is read.
  }

  const ScanPlan& plan_;
  GroupState state_;
  Positive* queue_;  // A ring of two halves.
  int32_t from_;
  Fixed gap_;
  int head_ = 0;
  int queued_ = 0;
  FixedSum area_ = 0;
};

// Fills the state from the counts of earlier rows, and returns how many of those are right.
// `run` is where the run of the last of them starts.
__device__ inline int32_t start_state(const ScanPlan& plan, int64_t segment, int32_t run,
                                      GroupState state) {
  const int64_t piece = 2 * segment, run_piece = segment ? run / plan.segment_rows * 2 + 1 : 0;
  int32_t right = 0;
  for (int32_t group = lane_id(); group < plan.leaves; group += kWarp) {
    Fixed precision = kUndefined;
    if (group < plan.groups) {
      AccuracyTally tally = accuracy_tally(plan.counts_at(group, piece), plan.pieces());
      tally.settled = accuracy_tally(plan.counts_at(group, run_piece), plan.pieces()).seen;
      tally.run = run;
      right += tally.right;
      state.accuracy[group] = tally;
      const PrecisionTally positives = precision_tally(plan.counts_at(group, piece), plan.pieces());
      state.precision[group] = positives;
      if (group != plan.unknown_group) precision = positives.precision(plan.min_count);
    }
    state.tree[plan.leaves + group] = Extremes::of(precision);
  }
  for (int32_t width = plan.leaves / 2; width > 0; width /= 2) {
    __syncwarp();  // The level below is complete.
    for (int32_t node = width + lane_id(); node < 2 * width; node += kWarp) {
      state.tree[node] = state.tree[2 * node].with(state.tree[2 * node + 1]);
    }
  }
  __syncwarp();  // The state is complete before any lane reads it.
  return warp_sum(right);
}

// The 32 rows in hand.
struct Step {
  int32_t first;    // The row of lane 0.
  int32_t old_run;  // Where the run of the row before it starts.
  unsigned heads;   // The lanes whose rows start a run.
  unsigned rights;  // The lanes whose rows are right.

  // Where the run of the last of some leading lanes starts.
  __device__ __forceinline__ int32_t run_of(unsigned leading) const {
    return heads & leading ? first + last_lane(heads & leading) : old_run;
  }

  // A group's tally after the rows in `lanes`, which are its first in this step.
  __device__ __forceinline__ AccuracyTally advanced(AccuracyTally tally, unsigned lanes) const {
    if (lanes == 0) return tally;
    const int32_t run = run_of(lanes_up_to(last_lane(lanes)));
    const int32_t before_run = __popc(lanes & lanes_below(greater(run - first, 0)));
    return {tally.seen + __popc(lanes), tally.right + __popc(lanes & rights),
            run == tally.run ? tally.settled : tally.seen + before_run, run};
  }
};

template <typename Sorted>
__device__ __forceinline__ void scan_segment(Sorted sorted, const ScanPlan& plan, int64_t segment,
                                             GroupState state, WarpMemory& memory) {
  const int lane = lane_id();
  // Unsigned, so that looking two steps past the last row cannot overflow.
  const uint32_t begin = plan.begin_of(segment), end = plan.begin_of(segment + 1);
  const bool is_final = segment == plan.segments - 1;
  AtomicSum* const sums = plan.sums + segment % plan.copies * (plan.groups + int64_t{2});

  auto last_key = sorted[begin ? begin - 1 : 0].key();
  int32_t run = begin ? run_start(sorted, begin - 1) : 0;
  int32_t right = start_state(plan, segment, run, state);
  GapScan gaps(plan, state, memory.queue, sorted[begin].key() == last_key ? run : begin);
  FixedSum accuracy_area = 0;
  for (auto& areas : memory.group_areas) areas[lane] = 0;

  // Lanes past the end repeat the last row, so they start no run.
  auto next = sorted[lesser(begin + lane, end - 1)];
  for (uint32_t first = begin; first < end; first += kWarp) {
    const auto key = next.key();
    const uint32_t tag = next.tag();
    next = sorted[lesser(first + kWarp + lane, end - 1)];
    const bool active = first + lane < end;
    const auto earlier_key = __shfl_up_sync(kAllLanes, key, 1);
    const Step step{static_cast<int32_t>(first), run,
                    __ballot_sync(kAllLanes, key != (lane ? earlier_key : last_key)),
                    __ballot_sync(kAllLanes, active && (tag & kRight))};
    const int32_t own_run = step.run_of(lanes_up_to(lane));
    const int32_t right_before = right + __popc(step.rights & lanes_below(lane));
    accuracy_area +=
        weighted(fixed_ratio(right_before, first + lane), own_run - step.run_of(lanes_below(lane)));

    const int32_t group = tag / kOutcomes;
    const unsigned peers = __match_any_sync(kAllLanes, active ? group : -1);
    AccuracyTally tally = step.advanced(state.accuracy[group], peers & lanes_below(lane));
    const FixedSum area = tally.add_row(own_run, tag);
    __syncwarp();  // Every lane has read its group's tally before the group's last lane writes it.
    if (active) {
      if (lane == last_lane(peers)) state.accuracy[group] = tally;
      if (group < kPrivateGroups) {
        memory.group_areas[group][lane] += area;
      } else {
        sums[group].add(area);
      }
    }
    __syncwarp();  // The tallies are written before the next step reads them.

    gaps.push(active && (tag & kPositive) && group != plan.unknown_group, {own_run, tag});
    last_key = __shfl_sync(kAllLanes, key, kWarp - 1);
    run = step.run_of(kAllLanes);
    right += __popc(step.rights);
  }

  for (int32_t group = lane; group < plan.groups; group += kWarp) {
    const AccuracyTally tally = state.accuracy[group];
    if (is_final || tally.run != run) sums[group].add(tally.pending_area());
  }
  for (int32_t group = 0; group < lesser(plan.groups, kPrivateGroups); ++group) {
    sums[group].add_warp(memory.group_areas[group][lane]);
  }
  if (is_final && lane == 0) accuracy_area += weighted(fixed_ratio(right, end), end - run);
  sums[plan.groups].add_warp(accuracy_area);
  const bool run_goes_on = !is_final && sorted[end].key() == last_key;
  sums[plan.groups + 1].add_warp(gaps.finish(run_goes_on ? run : end));
}

}  // namespace fairsel::cuda
