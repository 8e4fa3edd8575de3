#include "cpu/scan_steps.h"

#include "cpu/parallel.h"

namespace fairsel::cpu {

void scan_steps(const Context& context, const StepTables& tables) {
  const int threads = threads_for(context, tables.steps * tables.lines * tables.draws, 1 << 14);
  const int64_t size = tables.lines * kStepTotals * kStepDraws;
  double* const totals = context.scratch<double>(threads * size);
  parallel_for(threads, ceil_div(tables.draws, kStepDraws), [&](int64_t batch, int thread) {
    loops().ranked.scan_steps(tables, batch * kStepDraws, totals + thread * size);
  });
}

}  // namespace fairsel::cpu
