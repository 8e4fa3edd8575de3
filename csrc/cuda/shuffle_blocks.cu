// One thread for each short block of rows in each draw, and one for each row of the long ones.
#include "common/backend.h"
#include "cuda/stream.cuh"

namespace fairsel {
namespace cuda {
namespace {

constexpr int kThreads = 128;

__global__ void __launch_bounds__(kThreads, 4) shuffle_short(BlockShuffle shuffle) {
  const int64_t tasks = shuffle.draws * shuffle.blocks;
  for (int64_t task = grid_thread(); task < tasks; task += grid_threads()) {
    const ShuffledBlock block = shuffle.block(task / shuffle.blocks, task % shuffle.blocks);
    if (block.is_short()) block.swap_all();
  }
}

__global__ void __launch_bounds__(kThreads, 4) shuffle_long(BlockShuffle shuffle) {
  const Steps blocks{shuffle.blocks, shuffle.starts + 1, nullptr};
  for (int64_t task = grid_thread(); task < shuffle.draws * shuffle.rows; task += grid_threads()) {
    const int64_t row = task % shuffle.rows;
    const ShuffledBlock block =
        shuffle.block(task / shuffle.rows, blocks.of(row, 0, shuffle.blocks - 1));
    if (!block.is_short()) block.encipher(row, row + 1);
  }
}

}  // namespace
}  // namespace cuda

template <>
void Backend<Cuda>::shuffle_blocks(const Context& context, const BlockShuffle& shuffle) {
  using namespace cuda;
  const Stream stream(context);
  stream.launch(shuffle_short, blocks_for(shuffle.draws * shuffle.blocks, kThreads), kThreads,
                shuffle);
  if (shuffle.rows > kShortBlock) {
    stream.launch(shuffle_long, blocks_for(shuffle.draws * shuffle.rows, kThreads), kThreads,
                  shuffle);
  }
}

}  // namespace fairsel
