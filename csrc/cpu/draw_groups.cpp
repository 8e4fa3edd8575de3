#include <algorithm>
#include <numeric>
#include <vector>

#include "common/backend.h"
#include "cpu/parallel.h"

namespace fairsel {
namespace cpu {
namespace {

constexpr int64_t kParallelRows = 2048;
constexpr int64_t kRowsInStep = 512;

template <typename Real>
void draw_groups(const Context& context, const GroupDraw draw) {
  const int64_t num_groups = draw.num_groups;
  Real* probs = static_cast<Real*>(draw.probs);
  if (draw.counts) {
    int64_t* counts = draw.counts;
    for (int64_t row = 0; draw.groups && row < draw.rows; ++row) {
      if (const int32_t group = counted_group(draw, row); group >= 0) ++counts[group];
    }
    const Real total = std::accumulate(counts, counts + num_groups, double(num_groups));
    for (int64_t group = 0; group < num_groups; ++group) {
      probs[group] = Real(counts[group] + 1.0) / total;
    }
  }
  if (!draw.uniforms) return;
  std::vector<Real> running_sums(num_groups);
  double sum = 0;
  for (int64_t group = 0; group < num_groups; ++group) running_sums[group] = sum += probs[group];
  const int threads = threads_for(context, draw.rows, kParallelRows);
  parallel_for(threads, threads, [&](int64_t part, int) {
    const Real* uniforms = static_cast<const Real*>(draw.uniforms);
    const RowRange rows = part_of(draw.rows, part, threads);
    // Each step waits for the last, so many rows take it together.
    for (int64_t begin = rows.begin; begin < rows.end; begin += kRowsInStep) {
      const int64_t end = lesser(begin + kRowsInStep, rows.end);
      int64_t* const drawn = draw.drawn;
      std::fill(drawn + begin, drawn + end, 0);
      for (int32_t size = num_groups; size > 1; size -= size / 2) {
#pragma GCC unroll 4
        for (int64_t row = begin; row < end; ++row) {
          drawn[row] = upper_half_if_past(running_sums.data(), drawn[row], size, uniforms[row]);
        }
      }
    }
  });
}

}  // namespace
}  // namespace cpu

template <>
void Backend<Cpu>::draw_groups(const Context& context, const GroupDraw& draw) {
  draw.is_double ? cpu::draw_groups<double>(context, draw) : cpu::draw_groups<float>(context, draw);
}

}  // namespace fairsel
