// One thread for each row: the argmax and kappa, with no softmax or float64 copy stored.
#include <type_traits>

#include "common/backend.h"
#include "cuda/stream.cuh"

namespace fairsel {
namespace cuda {
namespace {

constexpr int kThreads = 128;

template <typename T>
__global__ void __launch_bounds__(kThreads, 4)
    rank_classes(const T* logits, int64_t rows, int64_t classes, ClassOutput out) {
  for (int64_t row = grid_thread(); row < rows; row += grid_threads()) {
    class_confidence_row(logits, classes, row, out);
  }
}

}  // namespace
}  // namespace cuda

template <>
void Backend<Cuda>::class_confidence(const Context& context, const ClassLogits& input,
                                     ClassOutput out) {
  using namespace cuda;
  const Stream stream(context);
  visit_floats(input.logits, [&](const auto* logits) {
    stream.launch(rank_classes<std::decay_t<decltype(*logits)>>, blocks_for(input.rows, kThreads),
                  kThreads, logits, input.rows, input.classes, out);
  });
}

}  // namespace fairsel
