#include "common/backend.h"
#include "cpu/parallel.h"

namespace fairsel {

template <>
void Backend<Cpu>::shuffle_blocks(const Context& context, const BlockShuffle& shuffle) {
  const int threads = cpu::threads_for(context, shuffle.rows * shuffle.draws, 1 << 15);
  cpu::parallel_for(threads, shuffle.draws * shuffle.blocks, [&](int64_t task, int) {
    const ShuffledBlock block = shuffle.block(task / shuffle.blocks, task % shuffle.blocks);
    block.is_short() ? block.swap_all() : block.encipher(block.begin, block.end);
  });
}

}  // namespace fairsel
