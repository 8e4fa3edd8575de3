// Tables of ranked rows by step of coverage. fairsel_fast/ops/tally.py says what each holds.
#pragma once

#include "common/draws.h"
#include "common/ranked_rows.h"

namespace fairsel {

// Stretches of ranked rows, each with a table of its own.
struct Steps {
  int64_t count;
  const int64_t* ends;  // Never falling. Rows past the last are left out.
  double* tables;

  // The step of a row, which is known to lie in [low, high]. `count` stands for none.
  FAIRSEL_INLINE int64_t of(int64_t row, int64_t low, int64_t high) const {
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (ends[middle] > row) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }
};

constexpr int kMostKinds = 8;

struct RowTally {
  RankedRows rows;
  Steps steps;           // Tables of [buckets, groups + 1, kinds].
  int64_t kinds;         // A power of two. A row's kind is the low bits of its flags.
  const int32_t* units;  // Rows of one unit share a bucket. Null if there is one bucket.
  int64_t buckets;
  uint64_t seed;

  FAIRSEL_INLINE int64_t line_size() const { return kinds; }
  FAIRSEL_INLINE int64_t table_size() const { return buckets * (rows.num_groups + 1) * kinds; }
  FAIRSEL_INLINE int kind_of(int64_t row) const { return rows.flags[row] & (kinds - 1); }

  // Where the row's bucket and kind lie for group 0. The first units have a bucket each.
  FAIRSEL_INLINE int64_t cell_of(int64_t row) const {
    if (!units) return kind_of(row);
    const int64_t unit = units[row], hashed = (random_word(seed, unit) >> 32) * buckets >> 32;
    return (in_range(unit, buckets) ? unit : hashed) * (rows.num_groups + 1) * kinds + kind_of(row);
  }
};

struct WindowTally {
  RankedRows rows;
  Steps steps;             // Tables of [groups + 1, width].
  const int32_t* offsets;  // [rows]
  const uint8_t* values;   // [length], each 0 or 1.
  int64_t length;
  int64_t width;  // At most the length.

  FAIRSEL_INLINE int64_t line_size() const { return width; }
  FAIRSEL_INLINE int64_t table_size() const { return (rows.num_groups + 1) * width; }
  FAIRSEL_INLINE const uint8_t* window(int64_t row) const {
    return values + lesser(greater<int64_t>(offsets[row], 0), length - width);
  }
};

}  // namespace fairsel
