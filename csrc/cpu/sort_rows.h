#pragma once

#include "common/context.h"
#include "common/ranking.h"

namespace fairsel::cpu {

constexpr int64_t kParallelRows = 1 << 15;

// The rows as records, most confident first, in the context's memory. Null if a row is bad.
template <typename Record>
const Record* sort_rows(const Context& context, const ScoredRows& rows);

// Calls use(sorted records), of the width that the rows need. False if a row is bad.
template <typename Use>
bool with_sorted_rows(const Context& context, const ScoredRows& rows, Use use) {
  const auto use_if_valid = [&](const auto* sorted) {
    if (sorted) use(sorted);
    return sorted != nullptr;
  };
  return rows.has_wide_keys() ? use_if_valid(sort_rows<WideRecord>(context, rows))
                              : use_if_valid(sort_rows<NarrowRecord>(context, rows));
}

}  // namespace fairsel::cpu
