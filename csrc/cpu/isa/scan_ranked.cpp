// See Note [Draws in lanes].
#include "cpu/isa/loops.h"
#include "cpu/isa/vector.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

struct VectorLanes {
  using Real = Vector<double>;
  using Words = Vector<uint32_t, kVectorBytes / 2>;
  FAIRSEL_INLINE static Real to_real(Words counts) {
    return __builtin_convertvector(reinterpret_cast<Vector<int32_t, kVectorBytes / 2>>(counts),
                                   Real);
  }
};

__attribute__((flatten)) void run_step(const ScanPlan& plan, ScanStep step, int64_t item) {
  RankedScan<VectorLanes>(plan, item).run(step);
}

}  // namespace

void add_ranked_loops(Loops& loops) { loops.draws = {kLanes<double>, run_step}; }

}  // namespace fairsel::cpu::FAIRSEL_ISA
