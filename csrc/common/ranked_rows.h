// Rows in order of confidence, kept so that many scans can follow one sort.
#pragma once

#include "common/ranking.h"

namespace fairsel {

constexpr uint32_t kEndsRun = 4;  // A flag beside kRight and kPositive, for the last of tied rows.

struct RankOutput {
  int32_t* order;  // The rows, most confident first. Tied ones keep their own order.
  double* confidence;
  uint8_t* flags;
};

// The sort must have been given each row's index as its group.
template <typename Sorted>
FAIRSEL_INLINE void write_rank(const Sorted& sorted, int64_t row, int64_t size, RankOutput out) {
  const auto record = sorted[row];
  const bool ends_run = row + 1 == size || sorted[row + 1].key() != record.key();
  out.order[row] = record.tag() / kOutcomes;
  out.confidence[row] = confidence_of(record.key());
  out.flags[row] = record.tag() % kOutcomes + ends_run * kEndsRun;
}

FAIRSEL_INLINE int lowest_bit(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __ffs(bits) - 1;
#else
  return __builtin_ctz(bits);
#endif
}

struct RankedRows {
  int64_t size;
  const uint8_t* flags;
  // With no words, each row's group or -1. Otherwise [size, words], with one bit for each group.
  const int32_t* groups;  // May be null.
  int64_t words;
  int64_t num_groups;
  const double* weights;  // Null if all are 1.

  FAIRSEL_INLINE double weight(int64_t row) const { return weights ? weights[row] : 1; }
  FAIRSEL_INLINE bool ends_run(int64_t row) const {
    return (flags[row] & kEndsRun) || row + 1 == size;
  }

  template <typename Visit>
  FAIRSEL_INLINE void for_each_group(int64_t row, Visit visit) const {
    if (!groups) return;
    if (words == 0) {
      if (const int64_t group = groups[row]; in_range(group, num_groups)) visit(group);
      return;
    }
    for (int64_t word = 0; word < words; ++word) {
      for (uint32_t bits = groups[row * words + word]; bits; bits &= bits - 1) {
        if (const int64_t group = 32 * word + lowest_bit(bits); group < num_groups) visit(group);
      }
    }
  }
};

// Ranked rows of plain groups, read as the fused scan reads sorted records. It asks of keys only
// whether they are equal. Rows of no group get the index after the last.
struct RankedRecords {
  RankedRows rows;
  const double* confidence;

  FAIRSEL_INLINE WideRecord operator[](int64_t row) const {
    const uint32_t group = lesser<uint32_t>(rows.groups[row], rows.num_groups);
    return WideRecord::of(bit_cast<uint64_t>(confidence[row]),
                          group * kOutcomes + rows.flags[row] % kOutcomes);
  }
};

}  // namespace fairsel
