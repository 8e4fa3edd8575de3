// The kernels on tables of counts, which only the CPU has. Each is defined by the file of its name
// in fairsel_fast/ops/.
#pragma once

#include "common/context.h"
#include "cpu/isa/ranked_loops.h"

namespace fairsel::cpu {

void scan_steps(const Context&, const StepTables&);
void cluster_moments(const Context&, const ClusterTables&, double* out);

}  // namespace fairsel::cpu
