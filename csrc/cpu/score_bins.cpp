// Counts and score sums by group, bin and label. Each thread fills a table of its own.
#include <algorithm>
#include <atomic>
#include <vector>

#include "common/backend.h"
#include "cpu/parallel.h"

namespace fairsel {

template <>
bool Backend<Cpu>::score_bins(const Context& context, const BinnedRows& rows, BinsOutput out) {
  // A sum of scores stays below 2^84, which leaves the top of its word to count the rows.
  using Cell = FixedSum;
  constexpr int kCountShift = 96;
  constexpr Cell kOneRow = Cell{1} << kCountShift;
  const int threads = cpu::threads_for(context, rows.size, 1 << 14);
  const int64_t cells = rows.cells(), stride = cells + 8;  // Tables share no cache line.
  const int64_t parts = std::clamp<int64_t>(rows.size / cells / 8, 1, threads);
  std::vector<Cell> tables(parts * stride);
  std::atomic<bool> valid{true};

  visit_floats(rows.scores, [&](const auto* scores) {
    cpu::parallel_for(threads, parts, [&, rows](int64_t part, int) {
      Cell* table = tables.data() + part * stride;
      const cpu::RowRange range = cpu::part_of(rows.size, part, parts);
      for (int64_t row = range.begin; row < range.end; ++row) {
        const BinnedRow binned = bin_row(rows, scores, row);
        if (binned.cell < 0) return valid.store(false);
        table[binned.cell] += kOneRow + binned.score;
      }
    });
  });

  for (int64_t cell = 0; cell < cells; ++cell) {
    Cell total{};
    for (int64_t part = 0; part < parts; ++part) total += tables[part * stride + cell];
    out.counts[cell] = total >> kCountShift;
    out.score_sums[cell] = to_double(total % kOneRow);
  }
  return valid;
}

}  // namespace fairsel
