// What the CPU's scans of ranked rows share. They take a segment of whole runs, a block at a time.
//
// Note [Ties without branches]
// Running sums over all rows are stored after every row, but the place where they go moves on only
// when a run ends. That leaves the sums at the bounds of the runs, side by side for vector loops.
// A group instead remembers the run of its latest row, and how much it had seen before that run, as
// in Note [Ties in one pass].
#pragma once

#include "cpu/isa/lists.h"

namespace fairsel::cpu::FAIRSEL_ISA {

// Bit k of a row's terms says whether its weight goes into sum k.
constexpr uint32_t kSeenAndWrong[kOutcomes] = {3, 1, 3, 1}, kSeenAndRight[kOutcomes] = {1, 3, 1, 3},
                   kByOutcome[kOutcomes] = {1, 2, 4, 8};

template <int kSums>
class Runs {
 public:
  using Sums = Vector<double, kSums * sizeof(double)>;

  int64_t begin;  // Of the block.
  int count = 0;
  int ended = 0;  // The number of runs that end in the block.
  const uint8_t* flags;
  double weights[kBlockRows];
  int32_t run_of[kBlockRows];   // From 0 in each block. Only run `ended` goes on in the next.
  Sums before[kBlockRows + 2];  // The running sums at the start of each run.

  // Rows that are 0 in `rated` weigh nothing. It may be null.
  FAIRSEL_INLINE Runs(const RankedRows& rows, RowRange segment, const uint32_t* terms,
                      const Sums& start, const uint8_t* rated = nullptr)
      : begin(segment.begin), rows_(rows), end_(segment.end), rated_(rated) {
    before[0] = total_ = start;
    for (uint32_t outcome = 0; outcome < kOutcomes; ++outcome) {
      for (int k = 0; k < kSums; ++k) terms_[outcome][k] = terms[outcome] >> k & 1;
    }
  }

  // A number that all the rows of a run share, in whichever block, and no others in the segment do.
  FAIRSEL_INLINE int64_t id_of(int i) const { return earlier_runs_ + run_of[i]; }
  FAIRSEL_INLINE const Sums& total() const { return total_; }

  FAIRSEL_INLINE bool next_block() {
    before[0] = before[ended];
    earlier_runs_ += ended;
    begin += count;
    if (begin == end_) return false;
    count = lesser<int64_t>(kBlockRows, end_ - begin);
    flags = rows_.flags + begin;
    read_weights(rows_, begin, count, weights);
    if (rated_) {
      for (int i = 0; i < count; ++i) weights[i] *= rated_[begin + i] != 0;
    }
    uint32_t outcomes[kBlockRows], ends[kBlockRows];
    for (int i = 0; i < count; ++i) outcomes[i] = flags[i] % kOutcomes;
    for (int i = 0; i < count; ++i) ends[i] = flags[i] / kEndsRun & 1;
    // A fused multiply-add takes longer than an addition, and each row waits for the last.
    rows_.weights || rated_ ? add<true>(outcomes, ends) : add<false>(outcomes, ends);
    if (begin + count == end_) ended = run_of[count - 1] + 1;  // Whatever the last flags say.
    return true;
  }

  // Completes before[ended + 1], for a run that goes on past the block. No row is read ahead twice.
  FAIRSEL_INLINE void look_ahead() {
    int64_t row = begin + count;
    if (run_of[count - 1] < ended) return;
    if (row >= ahead_end_) {
      ahead_ = total_;
      do {
        const double weight = rows_.weight(row) * (!rated_ || rated_[row]);
        ahead_ += terms_[rows_.flags[row] % kOutcomes] * weight;
      } while (!rows_.ends_run(row++));
      ahead_end_ = row;
    }
    before[ended + 1] = ahead_;
  }

 private:
  RankedRows rows_;
  int64_t end_;
  Sums terms_[kOutcomes] = {};
  const uint8_t* rated_;
  int64_t earlier_runs_ = 0;
  int64_t ahead_end_ = 0;
  Sums total_, ahead_{};

  template <bool kWeighted>
  FAIRSEL_INLINE void add(const uint32_t* outcomes, const uint32_t* ends) {
    Sums total = total_;
    uint64_t run = 0;
#pragma GCC unroll 4
    for (int i = 0, size = count; i < size; ++i) {
      run_of[i] = run;
      total += kWeighted ? terms_[outcomes[i]] * weights[i] : terms_[outcomes[i]];
      before[run + 1] = total;
      run += ends[i];
    }
    total_ = total;
    ended = run;
  }
};

// Sums term(run) over the runs that end in a block, in an order that depends on nothing else.
template <typename Term>
FAIRSEL_INLINE double sum_over(int runs, Term term) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int run = 0; run < runs; ++run) sum += term(run);
  return sum;
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
