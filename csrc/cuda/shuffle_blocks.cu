// One thread for each block of rows in each draw.
#include "common/backend.h"
#include "cuda/stream.cuh"

namespace fairsel {
namespace cuda {
namespace {

constexpr int kThreads = 128;

__global__ void __launch_bounds__(kThreads, 4) shuffle_each(BlockShuffle shuffle) {
  for (int64_t task = grid_thread(); task < shuffle.tasks(); task += grid_threads()) {
    shuffle.run(task);
  }
}

}  // namespace
}  // namespace cuda

template <>
void Backend<Cuda>::shuffle_blocks(const Context& context, const BlockShuffle& shuffle) {
  using namespace cuda;
  Stream(context).launch(shuffle_each, blocks_for(shuffle.tasks(), kThreads), kThreads, shuffle);
}

}  // namespace fairsel
