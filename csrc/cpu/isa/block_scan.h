// The two steps of common/run_scan.h that read the rows, for a single draw and a block of rows at a
// time. They leave the same tallies, so its other steps join them. See Note [Lists for branches].
//
// They rely on two things that hold for every job: `enter` acts only on predicted positives, and
// `merge` may join sums in any order.
#pragma once

#include <type_traits>

#include "cpu/isa/lists.h"

namespace fairsel::cpu::FAIRSEL_ISA {

// Counts or sums for each row of a block, stored by column so that loops over the rows vectorise.
template <typename Row>
struct Columns {
  static constexpr int kSize = sizeof(Row) / sizeof(double);
  alignas(64) double of[kSize][kBlockRows + 8];  // The padding spreads them over the cache's sets.

  FAIRSEL_INLINE Row operator[](int row) const {
    Row values;
    for (int k = 0; k < kSize; ++k) values[k] = of[k][row];
    return values;
  }
  FAIRSEL_INLINE void set(int row, const Row& values) {
    for (int k = 0; k < kSize; ++k) of[k][row] = values[k];
  }
};

template <typename Job>
class BlockScan {
  using Tasks = ScanTasks<typename Job::Input>;
  using Counts = typename Job::Counts;
  using Sums = typename Job::Sums;
  using Tally = typename Job::Tally;
  using Run = typename Job::Run;

 public:
  FAIRSEL_INLINE BlockScan(const Tasks& tasks, int64_t segment)
      : rows_(tasks.input.rows),
        job_(tasks.input, 0),
        groups_(reinterpret_cast<Tally*>(static_cast<double*>(tasks.memory) +
                                         segment * tasks.task_size)),
        earlier_begin_(rows_.size * greater<int64_t>(segment - 1, 0) / tasks.segments),
        begin_(rows_.size * segment / tasks.segments),
        end_(rows_.size * (segment + 1) / tasks.segments) {}

  // Each segment's tallies start as those of the segment before it.
  FAIRSEL_INLINE void count() {
    const int64_t open = last_run_end(earlier_begin_, begin_);
    for (int64_t group = 0; group <= rows_.num_groups; ++group) {
      groups_[group] = {{}, {}, {}, open > earlier_begin_ ? open : 0};
    }
    count_rows<&Tally::settled>(earlier_begin_, open);
    count_rows<&Tally::entering>(open, begin_);
  }

  FAIRSEL_INLINE void scan() {
    job_.start(groups_, reinterpret_cast<double*>(groups_ + rows_.num_groups + 1));
    Columns<Sums> sums{};  // For all rows, by their place in their block.
    for (int64_t row = begin_, until; row < end_; row = until) {
      const int64_t limit = lesser(row + kBlockRows, end_);
      until = all().run == row ? last_run_end(row, limit) : row;
      if (until > row) {
        scan_whole_runs(row, until - row, sums);
      } else {
        until = first_run_end(row, limit);
        scan_part_of_run(row, until - row);
      }
    }
    for (int i = 0; i < kBlockRows; ++i) Job::merge(all().sums, sums[i]);
  }

 private:
  static constexpr int kCounts = sizeof(Counts) / sizeof(double);
  // The areas alone add something for all rows that depends on the groups: their gap.
  static constexpr bool kHasGap = std::is_same_v<typename Job::Input, ScanInput>;

  RankedRows rows_;
  Job job_;
  Tally* groups_;
  int64_t earlier_begin_, begin_, end_;

  FAIRSEL_INLINE Tally& all() const { return groups_[rows_.num_groups]; }

  // One past the last row that ends a run, or `begin` if none does.
  FAIRSEL_INLINE int64_t last_run_end(int64_t begin, int64_t end) const {
    if (end - begin <= kBlockRows && !any_run_ends(begin, end)) return begin;
    while (end > begin && !rows_.ends_run(end - 1)) --end;
    return end;
  }

  // One past the first row that ends a run, or `end` if none does.
  FAIRSEL_INLINE int64_t first_run_end(int64_t begin, int64_t end) const {
    if (!any_run_ends(begin, end)) return end;
    while (!rows_.ends_run(begin)) ++begin;
    return begin + 1;
  }

  FAIRSEL_INLINE bool any_run_ends(int64_t begin, int64_t end) const {
    uint8_t flags = 0;
    for (int64_t row = begin; row < end; ++row) flags |= rows_.flags[row];
    return (flags & kEndsRun) || end == rows_.size;
  }

  FAIRSEL_INLINE void read(int64_t begin, int count, Columns<Counts>& own) const {
    Job job = job_;  // A copy, which no store can change.
    for (int i = 0; i < count; ++i) own.set(i, job.read(begin + i));
  }

  template <Counts Tally::* kInto>
  FAIRSEL_INLINE void count_rows(int64_t begin, int64_t end) {
    for (; begin < end; begin += kBlockRows) {
      const int count = lesser<int64_t>(kBlockRows, end - begin);
      Columns<Counts> own;
      read(begin, count, own);
      for (int k = 0; k < kCounts; ++k) {
        double sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int i = 0; i < count; ++i) sum += own.of[k][i];
        (all().*kInto)[k] += sum;
      }
      const Members members(rows_, begin, count);
      for (int m = 0; m < members.size(); ++m) {
        groups_[members.group(m)].*kInto += own[members.row(m)];
      }
    }
  }

  FAIRSEL_INLINE void settle_group(int64_t group, const Run& run) {
    Tally& tally = groups_[group];
    job_.settle_group(group, tally.settled, tally.entering, run, tally.sums);
    tally.settled += tally.entering;
    tally.entering = Counts{};
  }

  // For a run that is longer than a block, or that crosses the edge of the segment.
  FAIRSEL_INLINE void scan_part_of_run(int64_t begin, int count) {
    Columns<Counts> own;
    read(begin, count, own);
    Tally everyone = all();
    for (int i = 0; i < count; ++i) {
      job_.enter(begin + i, rows_.num_groups, everyone);
      everyone.entering += own[i];
    }
    const Members members(rows_, begin, count);
    for (int m = 0; m < members.size(); ++m) {
      Tally& tally = groups_[members.group(m)];
      job_.enter(begin + members.row(m), members.group(m), tally);
      tally.entering += own[members.row(m)];
    }
    if (rows_.ends_run(begin + count - 1)) {
      const Run run{everyone.run, begin + count, true, everyone.settled, everyone.entering};
      const auto settle = [&](int64_t group) { settle_group(group, run); };
      // Either way costs no more than the segment has spent on its rows or its groups already.
      if (run.begin < begin_ || run.end - run.begin > rows_.num_groups) {
        for (int64_t group = 0; group < rows_.num_groups; ++group) settle(group);
      } else {
        for (int64_t row = run.begin; row < run.end; ++row) rows_.for_each_group(row, settle);
      }
      job_.settle_all(run, everyone.sums);
      everyone = {run.before + run.entering, {}, everyone.sums, run.end};
    }
    all() = everyone;
  }

  // The rows of some whole runs, each with the counts of its run.
  struct Block {
    int64_t begin;
    int count;
    Columns<Counts> own, before, entering;  // `entering` holds the run's rows up to this one.
    Counts after;
    int32_t first[kBlockRows], last[kBlockRows];
    uint32_t flags[kBlockRows];  // Of any of the run's rows up to this one.

    FAIRSEL_INLINE Run run_ending_at(int i) const {
      return {begin + first[i], begin + i + 1, (flags[i] & kPositive) != 0, before[i], entering[i]};
    }
  };

  FAIRSEL_INLINE void fill(Block& block) const {
    const int count = block.count;
    const uint8_t* const flags = rows_.flags + block.begin;
    read(block.begin, count, block.own);
    block.entering = block.own;
    Counts running = all().settled;
    for (int i = 0; i < count; ++i) {
      block.before.set(i, running);
      running += block.own[i];
    }
    for (int i = 0; i < count; ++i) block.first[i] = block.last[i] = i;
    for (int i = 0; i < count; ++i) block.flags[i] = flags[i];

    uint8_t tied[kBlockRows];  // The rows that tie with the next.
    for (int t = 0, ties = list_rows<true>(flags, kEndsRun, count - 1, tied); t < ties; ++t) {
      const int i = tied[t], from_end = tied[ties - 1 - t];
      block.before.set(i + 1, block.before[i]);
      block.entering.set(i + 1, block.entering[i] + block.own[i + 1]);
      block.flags[i + 1] |= block.flags[i];
      block.first[i + 1] = block.first[i];
      block.last[from_end] = block.last[from_end + 1];
    }
    // Not `running`, which may round differently: the last run must reach exactly the total.
    block.after = block.before[count - 1] + block.entering[count - 1];
  }

  // It leaves out the gap, which `settle_groups` adds.
  FAIRSEL_INLINE void settle_all(const Block& block, Columns<Sums>& sums) const {
    Job job = job_;
    uint8_t positives[kBlockRows];
    const int count = block.count;
    const int listed = list_rows(rows_.flags + block.begin, kPositive, count, positives);
    for (int p = 0; p < listed; ++p) {
      const int i = positives[p];
      const Counts tied = i > block.first[i] ? block.entering[i - 1] : Counts{};
      job.enter(block.begin + i, rows_.num_groups, {block.before[i], tied, {}, 0});
    }
    for (int i = 0; i < count; ++i) {
      Sums earlier = sums[i], settled = earlier;
      job.settle_all(block.run_ending_at(i), settled);
      if constexpr (kHasGap) settled[kGapSum] = earlier[kGapSum];
      for (int k = 0; k < sums.kSize; ++k) {
        sums.of[k][i] = block.last[i] == i ? settled[k] : earlier[k];
      }
    }
  }

  FAIRSEL_INLINE void settle_groups(const Block& block) {
    // Only a predicted positive moves the gap, so the rows between two count as one run for it.
    int gap_from = 0;
    double gap_sum = 0;
    const auto add_gap_before = [&]([[maybe_unused]] int row,
                                    [[maybe_unused]] const Counts& before) {
      if constexpr (kHasGap) {
        Run rows{block.begin + gap_from, block.begin + row, false, block.before[gap_from], {}};
        rows.entering[kSeen] = before[kSeen] - rows.before[kSeen];
        Sums sums{};
        job_.settle_all(rows, sums);
        gap_sum += sums[kGapSum];
        gap_from = row;
      }
    };

    const Members members(rows_, block.begin, block.count);
    for (int m = 0, listed = members.size(); m < listed;) {
      const int row = members.row(m), first = block.first[row], last = block.last[row];
      const Run run = block.run_ending_at(last);
      if (run.may_hold_positives) add_gap_before(first, run.before);
      if (first == last) {  // The usual case: a row that ties with none.
        const int64_t group = members.group(m++);
        Tally& tally = groups_[group];
        job_.enter(block.begin + row, group, tally);
        job_.settle_group(group, tally.settled, run.entering, run, tally.sums);
        tally.settled += run.entering;
        continue;
      }
      int next = m;
      for (; next < listed && members.row(next) <= last; ++next) {
        Tally& tally = groups_[members.group(next)];
        job_.enter(block.begin + members.row(next), members.group(next), tally);
        tally.entering += block.own[members.row(next)];
      }
      for (; m < next; ++m) settle_group(members.group(m), run);
    }
    add_gap_before(block.count, block.after);
    if constexpr (kHasGap) all().sums[kGapSum] += gap_sum;
  }

  FAIRSEL_INLINE void scan_whole_runs(int64_t begin, int count, Columns<Sums>& sums) {
    Block block;
    block.begin = begin;
    block.count = count;
    fill(block);
    settle_all(block, sums);
    settle_groups(block);
    all().settled = block.after;
    all().run = begin + count;
  }
};

}  // namespace fairsel::cpu::FAIRSEL_ISA
