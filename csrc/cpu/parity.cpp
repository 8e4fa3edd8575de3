// The parity penalty. Its tables are small, so only the rows' gradients are shared among threads.
#include <algorithm>
#include <type_traits>
#include <vector>

#include "common/backend.h"
#include "cpu/parallel.h"

namespace fairsel {

template <>
bool Backend<Cpu>::parity_tally(const Context&, const parity::Rows& rows, int64_t* tally) {
  std::fill_n(tally, rows.cells() + 1, 0);
  return visit_floats(rows.logits, [&](const auto* logits) {
    const auto add = [tally](int64_t cell) { ++tally[cell]; };
    for (int64_t row = 0; row < rows.size; ++row) {
      if (!parity::tally_row(rows, row, widen(logits[row]), add)) return false;
    }
    return true;
  });
}

template <>
void Backend<Cpu>::parity_gradient(const Context& context, const parity::Rows& rows,
                                   const parity::Step& step) {
  using namespace parity;
  const double decay = exp(-batch_rows(rows, step) / step.window);
  for (int64_t cell = 0; cell < rows.cells(); ++cell) update_cell(rows, step, decay, cell);

  Thresholds at{};
  for (int64_t group = 0; group < rows.num_groups; ++group) {
    for (int k = 0; k < kThresholds; ++k) {
      at.sums[k] = at.sums[k] + standing_of(rows, step, group, k);
    }
  }
  double penalty = weigh(rows, step, at);
  std::vector<double> slopes(rows.num_groups * 2 * kSlopesEach);
  for (int64_t group = 0; group < rows.num_groups; ++group) {
    penalty += write_slopes(rows, step, at, group, slopes.data());
  }

  const double scale = gradient_scale(rows, step);
  const int threads = cpu::threads_for(context, rows.size, 1 << 12);
  visit_floats(rows.logits, [&](const auto* logits) {
    using Real = RealOf<std::decay_t<decltype(*logits)>>;
    *static_cast<Real*>(step.penalty) = is_spoiled(rows, step) ? NAN : penalty;
    cpu::parallel_for(threads, threads, [&](int64_t part, int) {
      const cpu::RowRange range = cpu::part_of(rows.size, part, threads);
      for (int64_t row = range.begin; row < range.end; ++row) {
        static_cast<Real*>(step.gradient)[row] =
            scale * row_slope(rows, row, widen(logits[row]), slopes.data());
      }
    });
  });
}

}  // namespace fairsel
