// The choice of instruction set and thread count, at run time.
#pragma once

#include <string>
#include <vector>

#include "cpu/isa/loops.h"

namespace fairsel::cpu {

// The instruction sets that this processor runs, from slowest to fastest, which is the default.
std::vector<std::string> supported_isas();
std::string selected_isa();
// Throws std::invalid_argument unless the name is supported.
void select_isa(const std::string& name);

const Loops& loops();

template <typename Record>
const CoverageLoops<Record>& coverage_loops() {
  if constexpr (sizeof(typename Record::Key) == sizeof(NarrowRecord::Key)) {
    return loops().narrow;
  } else {
    return loops().wide;
  }
}

bool is_forked_child();

// The threads asked for; but 1 without OpenMP, and in a forked child, where OpenMP would hang.
int usable_threads(int requested);

}  // namespace fairsel::cpu
