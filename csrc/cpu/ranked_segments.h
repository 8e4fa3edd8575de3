// Ranked rows cut into segments of whole runs, with the counts that a scan of each starts from.
#pragma once

#include <algorithm>
#include <atomic>
#include <vector>

#include "common/backend.h"
#include "cpu/parallel.h"

namespace fairsel::cpu {

class RankedSegments {
 public:
  // The number of segments does not follow the threads, or the rounding of the sums would.
  RankedSegments(const Context& context, const RankedRows& rows)
      : context_(context), rows_(rows), threads_(threads_for(context, rows.size, 2 * kRows)) {
    const int64_t wanted = rows.size / (kRows + 32 * rows.num_groups);
    for (int64_t s = 0, count = std::clamp<int64_t>(wanted, 1, kMost); s < count; ++s) {
      const int64_t end = part_of(rows.size, s, count).end;
      if (end > bounds_.back()) bounds_.push_back(end_of_run(end - 1));
    }
  }

  int64_t size() const { return bounds_.size() - 1; }
  int threads() const { return threads_; }
  const std::vector<int64_t>& bounds() const { return bounds_; }

  // [segments + 1, groups + 1, kOutcomes]: the rows before each bound, or their weight.
  const double* counts_before(bool weighted) const {
    const int64_t cells = (rows_.num_groups + 1) * kOutcomes;
    double* const counts = context_.scratch<double>(bounds_.size() * cells);
    RowTally tally{rows_, {size() + 1, bounds_.data(), counts}, kOutcomes, nullptr, 1, 0};
    if (!weighted) tally.rows.weights = nullptr;
    Backend<Cpu>::tally_rows(context_, tally);
    for (int64_t at = cells; at < (size() + 1) * cells; ++at) counts[at] += counts[at - cells];
    return counts;
  }

  // Calls scan(segment, its rows). Ties can make segments uneven, so threads take them as they
  // come.
  template <typename Scan>
  void for_each(Scan scan) const {
    std::atomic<int64_t> next{0};
    parallel_for(threads_, std::min<int64_t>(threads_, size()), [&](int64_t, int) {
      for (int64_t s; (s = next++) < size();) scan(s, RowRange{bounds_[s], bounds_[s + 1]});
    });
  }

 private:
  static constexpr int64_t kMost = 16, kRows = 1 << 14;
  const Context& context_;
  const RankedRows rows_;
  const int threads_;
  std::vector<int64_t> bounds_{0};

  int64_t end_of_run(int64_t row) const {
    for (uint64_t eight; row + 8 < rows_.size; row += 8) {
      memcpy(&eight, rows_.flags + row, sizeof(eight));
      if (eight & kEndsRun * 0x0101010101010101u) break;
    }
    while (!rows_.ends_run(row)) ++row;
    return row + 1;
  }
};

// One array for each segment, far enough apart that two threads never write to one cache line.
template <typename T>
class PerSegment {
 public:
  PerSegment(int64_t segments, int64_t size)
      : stride_(size + ceil_div(256, sizeof(T))), values_(segments * stride_) {}
  T* operator[](int64_t segment) { return values_.data() + segment * stride_; }

 private:
  int64_t stride_;
  std::vector<T> values_;
};

inline double total_of(const double* by_outcome) {
  return by_outcome[0] + by_outcome[1] + by_outcome[2] + by_outcome[3];
}

inline double positives_of(const double* by_outcome) {
  return by_outcome[kPositive] + by_outcome[kPositive | kRight];
}

}  // namespace fairsel::cpu
