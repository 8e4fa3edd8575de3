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

  // Calls add(read(row), group) for each group of each row. Rows are read once and in order, but
  // added in another: how many groups a row has would mislead a CPU's branch predictor, so a block
  // of rows is swept again and again, taking one group from each row that has any left.
  template <typename Read, typename Add>
  FAIRSEL_INLINE void add_to_groups(int64_t begin, int64_t end, Read read, Add add) const {
#ifndef __CUDA_ARCH__
    constexpr int kBlock = 128;
    for (; groups && words && begin + kBlock <= end; begin += kBlock) {
      decltype(read(begin)) values[kBlock];
      for (int i = 0; i < kBlock; ++i) values[i] = read(begin + i);
      for (int64_t word = 0; word < words; ++word) {
        const uint32_t valid = ~0u >> greater<int64_t>(32 * (word + 1) - num_groups, 0);
        uint64_t waiting[kBlock];  // A row of the block, above its bits that are left.
        int count = 0;
        for (uint64_t i = 0; i < kBlock; ++i) {
          const uint32_t bits = groups[(begin + i) * words + word] & valid;
          waiting[count] = i << 32 | bits;
          count += bits != 0;
        }
        for (int left; count > 0; count = left) {
          left = 0;
          for (int i = 0; i < count; ++i) {
            const uint64_t entry = waiting[i];
            add(values[entry >> 32], 32 * word + lowest_bit(entry));
            waiting[left] = entry & (entry - 1);
            left += static_cast<uint32_t>(entry & (entry - 1)) != 0;
          }
        }
      }
    }
#endif
    for (int64_t row = begin; row < end; ++row) {
      const auto value = read(row);
      for_each_group(row, [&](int64_t group) { add(value, group); });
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
