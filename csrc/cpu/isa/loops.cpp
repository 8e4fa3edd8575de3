#include "cpu/isa/loops.h"

namespace fairsel::cpu::FAIRSEL_ISA {

void add_loops(Loops& loops) {
  add_encode_loops(loops);
  add_sort_loops(loops);
  add_scan_loops(loops);
  add_ranked_loops(loops);
  add_sum_loops(loops);
  add_tally_loops(loops);
  add_table_loops(loops);
  add_sufficiency_forward_loops(loops);
  add_sufficiency_backward_loops(loops);
  add_sufficiency_product_loops(loops);
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
