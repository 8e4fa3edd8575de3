#pragma once

#include "common/ranking.h"
#include "cuda/stream.cuh"

namespace fairsel::cuda {

// The rows, most confident first. A bad row sets *bad and gets tag 0, which is safe to scan.
template <typename Record, typename Tag>
Columns<Record, Tag> sort_rows(const Stream& stream, const ScoredRows& rows, int* bad);

// Calls use(sorted rows), of the widths that they need, then waits. False if a row is bad.
template <typename Use>
bool with_sorted_rows(const Stream& stream, const ScoredRows& rows, Use use) {
  int* bad = stream.zeros<int>(1);
  if (rows.has_wide_keys()) {
    use(sort_rows<WideRecord, uint32_t>(stream, rows, bad));
  } else if (rows.groups.count * kOutcomes <= 256) {
    use(sort_rows<NarrowRecord, uint8_t>(stream, rows, bad));
  } else {
    use(sort_rows<NarrowRecord, uint32_t>(stream, rows, bad));
  }
  return !stream.read(bad);
}

}  // namespace fairsel::cuda
