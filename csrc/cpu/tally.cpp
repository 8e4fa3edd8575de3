// Each segment of the rows fills the tables of the steps that start in it. Its share of a step that
// started earlier goes in a spare table, and those are added afterwards, in order.
#include <algorithm>

#include "common/backend.h"
#include "cpu/huge_pages.h"
#include "cpu/parallel.h"

namespace fairsel {
namespace cpu {
namespace {

// Not the thread count, on which the rounding of the sums would then depend.
constexpr int64_t kMostSegments = 16;
constexpr int64_t kSegmentRows = 1 << 12;

template <typename Tally>
void fill_tables(const Context& context, const Tally& tally, AddRows<Tally> add_rows) {
  const Steps& steps = tally.steps;
  const int64_t rows = steps.ends[steps.count - 1], size = tally.table_size();
  const int64_t segments = std::clamp<int64_t>(rows / (kSegmentRows + size), 1, kMostSegments);
  const int threads = threads_for(context, rows + steps.count * size, 8 * kSegmentRows);
  double* const spare = context.scratch<double>((segments - 1) * size + 1);
  const auto first_step = [&](int64_t segment) {
    return steps.of(part_of(rows, segment, segments).begin, 0, steps.count);
  };

  prefer_huge_pages(steps.tables, steps.count * size * sizeof(double));
  parallel_for(threads, steps.count,
               [&](int64_t step, int) { std::fill_n(steps.tables + step * size, size, 0.0); });
  parallel_for(threads, segments, [&](int64_t segment, int) {
    const auto [begin, end] = part_of(rows, segment, segments);
    for (int64_t row = begin, step = first_step(segment); row < end; ++step) {
      double* table = steps.tables + step * size;
      if (segment > 0 && row == begin) std::fill_n(table = spare + (segment - 1) * size, size, 0.0);
      const int64_t until = std::min(steps.ends[step], end);
      add_rows(tally, {row, until}, table);
      row = until;
    }
  });
  for (int64_t segment = 1; segment < segments; ++segment) {
    double* const table = steps.tables + first_step(segment) * size;
    for (int64_t cell = 0; cell < size; ++cell) table[cell] += spare[(segment - 1) * size + cell];
  }
  if (!tally.rows.has_plain_groups()) return;
  // So far, each line for all rows holds only the rows of no group.
  const int64_t line = tally.line_size(), others = tally.rows.num_groups * line;
  parallel_for(threads, steps.count * size / (others + line), [&](int64_t index, int) {
    double* const table = steps.tables + index * (others + line);
    for (int64_t first = 0; first < others; first += line) {
      for (int64_t cell = 0; cell < line; ++cell) table[others + cell] += table[first + cell];
    }
  });
}

}  // namespace
}  // namespace cpu

template <>
void Backend<Cpu>::tally_rows(const Context& context, const RowTally& tally) {
  cpu::fill_tables(context, tally, cpu::loops().ranked.add_rows);
}

template <>
void Backend<Cpu>::tally_windows(const Context& context, const WindowTally& tally) {
  cpu::fill_tables(context, tally, cpu::loops().ranked.add_windows);
}

}  // namespace fairsel
