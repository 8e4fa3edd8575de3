// The scan of tables by step, which only the CPU has. fairsel_fast/ops/scan_steps.py defines it.
#pragma once

#include "common/context.h"
#include "cpu/isa/ranked_loops.h"

namespace fairsel::cpu {

void scan_steps(const Context&, const StepTables&);

}  // namespace fairsel::cpu
