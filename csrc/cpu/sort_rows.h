#pragma once

#include "common/context.h"
#include "common/ranking.h"
#include "cpu/huge_pages.h"
#include "cpu/isa/loops.h"

namespace fairsel::cpu {

constexpr int64_t kParallelRows = 1 << 15;

// Takes some whole runs that have just been sorted, and are still in cache.
using FinishBucket = std::function<void(RowRange)>;

// Fills `out` with the rows, most confident first. False if a row is bad.
template <typename Record>
bool sort_rows(const Context&, const ScoredRows&, Columns<Record> out, const FinishBucket& finish);

// Calls use(sorted records), of the width that the rows need. False if a row is bad.
template <typename Use>
bool with_sorted_rows(const Context& context, const ScoredRows& rows, Use use) {
  const auto sort_and_use = [&](auto record) {
    using Key = typename decltype(record)::Key;
    Key* const keys = static_cast<Key*>(huge_scratch(context, rows.size * (sizeof(Key) + 4)));
    const Columns<decltype(record)> sorted{keys, reinterpret_cast<uint32_t*>(keys + rows.size)};
    const bool valid = sort_rows(context, rows, sorted, [](RowRange) {});
    if (valid) use(sorted);
    return valid;
  };
  return rows.has_wide_keys() ? sort_and_use(WideRecord{}) : sort_and_use(NarrowRecord{});
}

}  // namespace fairsel::cpu
