// The scan of ranked rows that lets tied rows enter together. A job says what a row counts for, and
// what the end of a run adds to each group's sums; this file spreads the work. A CPU uses it only
// for draws, and has quicker loops of its own for the rest.
//
// Note [Even segments]
// Segments have equal lengths, so ties cannot make one thread's share longer than another's. A
// tally keeps the rows of the open run apart from those of the runs that have ended. Joining the
// tallies of two stretches is associative, so a parallel prefix sum gives each segment the state
// that a single pass would reach there. The segment in which a run ends then settles the whole run.
//
// Note [Draws in lanes]
// Every resample or shuffle meets the same rows, groups and ties in the same order; only weights
// and outcomes differ. So a CPU runs a batch of draws in the lanes of a vector, a GPU in the
// threads of a warp, and all take the same branches. A task is one batch over one segment.
#pragma once

#include "common/ranked_rows.h"

namespace fairsel {

template <typename Real, int kSize>
struct Values {
  Real of[kSize];

  FAIRSEL_INLINE Real& operator[](int index) { return of[index]; }
  FAIRSEL_INLINE const Real& operator[](int index) const { return of[index]; }
  FAIRSEL_INLINE void operator+=(const Values& other) {
    for (int i = 0; i < kSize; ++i) of[i] += other.of[i];
  }
  FAIRSEL_INLINE Values operator+(const Values& other) const {
    Values sum = *this;
    sum += other;
    return sum;
  }
};

// What a job counts and sums, and the parts of its work that most jobs leave empty.
template <typename RealType, int kCounts, int kSums>
struct ScanJob {
  using Real = RealType;
  using Counts = Values<Real, kCounts>;
  using Sums = Values<Real, kSums>;

  struct Tally {
    Counts settled;   // Of the runs that have ended,
    Counts entering;  // and of the open one,
    Sums sums;
    alignas(Real) int64_t run;  // which starts at this row; 0 if no run has ended.
  };

  // A run that ends, with the counts of all rows.
  struct Run {
    int64_t begin;
    int64_t end;
    bool may_hold_positives;
    Counts before;
    Counts entering;
  };

  // The Reals that a task needs beside its tallies.
  FAIRSEL_INLINE static int64_t workspace(int64_t /*groups*/) { return 0; }
  FAIRSEL_INLINE void start(const Tally* /*groups*/, Real* /*workspace*/) {}
  // Called before the row is counted. The group after the last stands for all rows.
  FAIRSEL_INLINE void enter(int64_t /*row*/, int64_t /*group*/, const Tally&) {}
  // May be called again for the same run, with nothing entering.
  FAIRSEL_INLINE void settle_group(int64_t /*group*/, const Counts& /*before*/,
                                   const Counts& /*entering*/, const Run&, Sums&) {}
  // Called after the run's groups are settled.
  FAIRSEL_INLINE void settle_all(const Run&, Sums&) {}
  FAIRSEL_INLINE static void merge(Sums& sums, const Sums& later) { sums += later; }
};

// kSweepUp and kSweepDown are the halves of the prefix sum, a level of its tree at a time.
enum class ScanStep { kCount, kSweepUp, kSweepDown, kScan, kGather };

constexpr int64_t kFanOut = 32;  // Of that tree.

template <typename Input>
struct ScanTasks {
  Input input;
  int64_t batches;  // Of as many draws as there are lanes.
  int64_t segments;
  int64_t task_size;  // In Reals.
  void* memory;
  int64_t stride;  // The segments under each child, at the level that a step works on.

  FAIRSEL_INLINE int64_t items(ScanStep step) const {
    if (step == ScanStep::kCount || step == ScanStep::kScan) return batches * segments;
    return batches * ceil_div(segments, kFanOut * stride) * (input.rows.num_groups + 1);
  }
};

// Rounded up, so that two threads never share a cache line.
template <typename Job>
FAIRSEL_INLINE int64_t task_size(int64_t groups) {
  constexpr int64_t kTally = sizeof(typename Job::Tally) / sizeof(typename Job::Real);
  return ((groups + 1) * kTally + Job::workspace(groups) + 31) / 16 * 16;
}

// Calls run_items(tasks, step) for each step in turn. The items of one step are independent.
template <typename Input, typename RunItems>
void run_steps(ScanTasks<Input> tasks, RunItems run_items) {
  run_items(tasks, ScanStep::kCount);
  for (tasks.stride = 1; tasks.stride < tasks.segments; tasks.stride *= kFanOut) {
    run_items(tasks, ScanStep::kSweepUp);
  }
  for (tasks.stride /= kFanOut * kFanOut; tasks.stride > 0; tasks.stride /= kFanOut) {
    run_items(tasks, ScanStep::kSweepDown);
  }
  run_items(tasks, ScanStep::kScan);
  tasks.stride = 1;
  do {
    run_items(tasks, ScanStep::kGather);
  } while ((tasks.stride *= kFanOut) < tasks.segments);
}

template <typename Job>
class RunScan {
  using Tasks = ScanTasks<typename Job::Input>;
  using Real = typename Job::Real;
  using Counts = typename Job::Counts;
  using Tally = typename Job::Tally;

 public:
  FAIRSEL_INLINE RunScan(const Tasks& tasks, int64_t item)
      : tasks_(tasks),
        batch_(item % tasks.batches),
        part_(item / tasks.batches),
        job_(tasks.input, batch_) {}

  FAIRSEL_INLINE void run(ScanStep step) {
    if (step == ScanStep::kCount) count();
    if (step == ScanStep::kSweepUp) sweep_up();
    if (step == ScanStep::kSweepDown) sweep_down();
    if (step == ScanStep::kScan) scan();
    if (step == ScanStep::kGather) gather();
  }

 private:
  // Not const, nor is a job's input: GCC 12 drops writes through the pointers in such a copy.
  Tasks tasks_;
  const int64_t batch_;
  const int64_t part_;  // A segment, or a group under one node of the tree, as the step has it.
  Job job_;

  FAIRSEL_INLINE const RankedRows& rows() const { return tasks_.input.rows; }
  FAIRSEL_INLINE int64_t begin_of(int64_t segment) const {
    return rows().size * segment / tasks_.segments;
  }

  // One for each group, and then one for all rows.
  FAIRSEL_INLINE Tally* tallies(int64_t segment) const {
    const int64_t task = segment * tasks_.batches + batch_;
    return reinterpret_cast<Tally*>(static_cast<Real*>(tasks_.memory) + task * tasks_.task_size);
  }

  FAIRSEL_INLINE Tally& own_tally(int64_t segment) const {
    return tallies(segment)[part_ % (rows().num_groups + 1)];
  }
  FAIRSEL_INLINE int64_t first_under_node() const {
    return part_ / (rows().num_groups + 1) * kFanOut * tasks_.stride;
  }

  // Each segment's tallies start as those of the segment before it.
  FAIRSEL_INLINE void count() {
    const int64_t begin = begin_of(greater<int64_t>(part_ - 1, 0)), end = begin_of(part_);
    int64_t open = end;
    while (open > begin && !rows().ends_run(open - 1)) --open;
    Tally* const groups = tallies(part_);
    for (int64_t group = 0; group <= rows().num_groups; ++group) {
      groups[group] = {{}, {}, {}, open > begin ? open : 0};
    }
    count_rows<&Tally::settled>(begin, open, groups);
    count_rows<&Tally::entering>(open, end, groups);
  }

  template <Counts Tally::* kInto>
  FAIRSEL_INLINE void count_rows(int64_t begin, int64_t end, Tally* groups) {
    Counts all{};
    for (int64_t row = begin; row < end; ++row) {
      const Counts counts = job_.read(row);
      all += counts;
      rows().for_each_group(row, [&](int64_t group) { groups[group].*kInto += counts; });
    }
    groups[rows().num_groups].*kInto = all;
  }

  FAIRSEL_INLINE static void prepend(const Tally& earlier, Tally& tally) {
    if (tally.run) {
      tally.settled += earlier.settled + earlier.entering;
    } else {
      tally.settled = earlier.settled;
      tally.entering += earlier.entering;
      tally.run = earlier.run;
    }
  }

  // The last segment under each child takes in the children before it,
  FAIRSEL_INLINE void sweep_up() const {
    const int64_t first = first_under_node(), stride = tasks_.stride;
    const int64_t end = lesser(first + kFanOut * stride, tasks_.segments);
    for (int64_t last = first + 2 * stride - 1; last < end; last += stride) {
      prepend(own_tally(last - stride), own_tally(last));
    }
  }

  // and then all that lies before their node.
  FAIRSEL_INLINE void sweep_down() const {
    const int64_t first = first_under_node(), stride = tasks_.stride;
    const int64_t end = lesser(first + (kFanOut - 1) * stride, tasks_.segments);
    for (int64_t last = first + stride - 1; first > 0 && last < end; last += stride) {
      prepend(own_tally(first - 1), own_tally(last));
    }
  }

  FAIRSEL_INLINE void scan() {
    const int64_t num_groups = rows().num_groups, begin = begin_of(part_);
    Tally* const groups = tallies(part_);
    job_.start(groups, reinterpret_cast<Real*>(groups + num_groups + 1));
    Tally all = groups[num_groups];
    for (int64_t row = begin, end = begin_of(part_ + 1); row < end; ++row) {
      const Counts counts = job_.read(row);
      job_.enter(row, num_groups, all);
      if (all.run == row && rows().ends_run(row)) {  // The usual case: a row that ties with none.
        const typename Job::Run run{row, row + 1, (rows().flags[row] & kPositive) != 0, all.settled,
                                    counts};
        rows().for_each_group(row, [&](int64_t group) {
          Tally& tally = groups[group];
          job_.enter(row, group, tally);
          job_.settle_group(group, tally.settled, counts, run, tally.sums);
          tally.settled += counts;
        });
        end_run(run, all);
        continue;
      }
      all.entering += counts;
      rows().for_each_group(row, [&](int64_t group) {
        job_.enter(row, group, groups[group]);
        groups[group].entering += counts;
      });
      if (rows().ends_run(row)) settle_ties(begin, row + 1, groups, all);
    }
    groups[num_groups] = all;
  }

  FAIRSEL_INLINE void settle_ties(int64_t segment_begin, int64_t end, Tally* groups, Tally& all) {
    typename Job::Run run{all.run, end, true, all.settled, all.entering};
    const auto settle = [&](int64_t group) {
      Tally& tally = groups[group];
      job_.settle_group(group, tally.settled, tally.entering, run, tally.sums);
      tally.settled += tally.entering;
      tally.entering = Counts{};
    };
    // Either way costs no more than the segment has spent on its rows or its groups already.
    if (run.begin < segment_begin || end - run.begin > rows().num_groups) {
      for (int64_t group = 0; group < rows().num_groups; ++group) settle(group);
    } else {
      uint32_t flags = 0;
      for (int64_t row = run.begin; row < end; ++row) flags |= rows().flags[row];
      run.may_hold_positives = flags & kPositive;
      for (int64_t row = run.begin; row < end; ++row) rows().for_each_group(row, settle);
    }
    all.entering = Counts{};
    end_run(run, all);
  }

  FAIRSEL_INLINE void end_run(const typename Job::Run& run, Tally& all) {
    job_.settle_all(run, all.sums);
    all.settled += run.entering;
    all.run = run.end;
  }

  // The first segment under each node takes its children's sums. The root writes them out.
  FAIRSEL_INLINE void gather() const {
    const int64_t first = first_under_node(), stride = tasks_.stride;
    const int64_t end = lesser(first + kFanOut * stride, tasks_.segments);
    typename Job::Sums sums = own_tally(first).sums;
    for (int64_t child = first + stride; child < end; child += stride) {
      Job::merge(sums, own_tally(child).sums);
    }
    own_tally(first).sums = sums;
    if (kFanOut * stride >= tasks_.segments) {
      job_.write(part_, own_tally(tasks_.segments - 1).settled, sums);
    }
  }
};

}  // namespace fairsel
