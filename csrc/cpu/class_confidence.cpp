#include "common/backend.h"
#include "cpu/parallel.h"

namespace fairsel {

template <>
void Backend<Cpu>::class_confidence(const Context& context, const ClassLogits& input,
                                    ClassOutput out) {
  const int threads = cpu::threads_for(context, input.rows * input.classes, 1 << 13);
  visit_floats(input.logits, [&](const auto* logits) {
    cpu::parallel_for(threads, input.rows, [&](int64_t row, int) {
      class_confidence_row(logits, input.classes, row, out);
    });
  });
}

}  // namespace fairsel
