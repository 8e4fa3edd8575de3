// Rows in order of confidence, kept so that many scans can follow one sort.
#pragma once

#include "common/ranking.h"

namespace fairsel {

constexpr uint32_t kEndsRun = 4;  // A flag beside kRight and kPositive, for the last of tied rows.

struct RankOutput {
  int32_t* order;    // The rows, most confident first. Tied ones keep their own order.
  void* confidence;  // Floats or doubles, as wide as the keys.
  uint8_t* flags;
};

// The sort must have been given each row's index as its group.
template <typename Sorted>
FAIRSEL_INLINE void write_rank(const Sorted& sorted, int64_t row, int64_t size, RankOutput out) {
  const auto record = sorted[row];
  const bool ends_run = row + 1 == size || sorted[row + 1].key() != record.key();
  out.order[row] = record.tag() / kOutcomes;
  static_cast<decltype(record.key())*>(out.confidence)[row] = record.key() ^ key_flip(record.key());
  out.flags[row] = record.tag() % kOutcomes + ends_run * kEndsRun;
}

// Puts a column in the order of the rows. Any type passes as the integer of its size.
struct Gather {
  Array column;
  int64_t rows;
  const int32_t* order;  // One that is out of range takes the last row.
  int64_t size;
  void* out;

  FAIRSEL_INLINE int64_t row_at(int64_t place) const {
    return lesser<uint64_t>(static_cast<uint32_t>(order[place]), rows - 1);
  }
  template <typename T>
  FAIRSEL_INLINE void copy(const T* values, int64_t place) const {
    static_cast<T*>(out)[place] = values[row_at(place)];
  }
};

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
  // With no words, each row's group or -1, as int8 or int32. Otherwise [size, words] of int32, with
  // one bit for each group.
  Array groups;  // Its data may be null.
  int64_t words;
  int64_t num_groups;
  const double* weights;  // Null if all are 1.

  FAIRSEL_INLINE double weight(int64_t row) const { return weights ? weights[row] : 1; }
  FAIRSEL_INLINE bool ends_run(int64_t row) const {
    return (flags[row] & kEndsRun) || row + 1 == size;
  }

  FAIRSEL_INLINE bool has_plain_groups() const { return groups.data && words == 0; }
  FAIRSEL_INLINE int32_t group_of(int64_t row) const {
    return groups.dtype == Dtype::kInt8 ? static_cast<const int8_t*>(groups.data)[row]
                                        : static_cast<const int32_t*>(groups.data)[row];
  }
  FAIRSEL_INLINE const uint32_t* words_of(int64_t row) const {
    return static_cast<const uint32_t*>(groups.data) + row * words;
  }

  template <typename Visit>
  FAIRSEL_INLINE void for_each_group(int64_t row, Visit visit) const {
    if (!groups.data) return;
    if (words == 0) {
      if (const int64_t group = group_of(row); in_range(group, num_groups)) visit(group);
      return;
    }
    for (int64_t word = 0; word < words; ++word) {
      for (uint32_t bits = words_of(row)[word]; bits; bits &= bits - 1) {
        if (const int64_t group = 32 * word + lowest_bit(bits); group < num_groups) visit(group);
      }
    }
  }
};

// Ranked rows of plain groups, for the fused scan. Rows of no group get the index after the last.
// A CPU finds the ties in the flags, and a GPU by comparing the bits of the confidences.
struct RankedRecords {
  RankedRows rows;
  Array confidence;

  FAIRSEL_INLINE bool has_wide_keys() const { return confidence.dtype == Dtype::kFloat64; }
  FAIRSEL_INLINE uint32_t tag(int64_t row) const {
    const uint32_t group = lesser<uint32_t>(rows.group_of(row), rows.num_groups);
    return group * kOutcomes + rows.flags[row] % kOutcomes;
  }
};

}  // namespace fairsel
