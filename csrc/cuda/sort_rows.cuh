#pragma once

#include "common/ranking.h"
#include "cuda/stream.cuh"

namespace fairsel::cuda {

// A 64-bit key leaves no room for the tag, so CUB carries the tags as a second array.
struct WideColumns {
  uint64_t* keys;
  uint32_t* tags;

  FAIRSEL_INLINE WideRecord operator[](int64_t row) const { return {keys[row], tags[row]}; }
};

// The rows, most confident first. A bad row sets *bad and gets tag 0, which is safe to scan.
const NarrowRecord* sort_narrow_rows(const Stream& stream, const ScoredRows& rows, int* bad);
WideColumns sort_wide_rows(const Stream& stream, const ScoredRows& rows, int* bad);

// Calls use(sorted rows), of the width that they need, then waits. False if a row is bad.
template <typename Use>
bool with_sorted_rows(const Stream& stream, const ScoredRows& rows, Use use) {
  int* bad = stream.zeros<int>(1);
  rows.has_wide_keys() ? use(sort_wide_rows(stream, rows, bad))
                       : use(sort_narrow_rows(stream, rows, bad));
  return !stream.read(bad);
}

}  // namespace fairsel::cuda
