#include "common/backend.h"
#include "cpu/parallel.h"

namespace fairsel {

template <>
void Backend<Cpu>::shuffle_blocks(const Context& context, const BlockShuffle& shuffle) {
  const int threads = cpu::threads_for(context, shuffle.rows * shuffle.draws, 1 << 15);
  cpu::parallel_for(threads, shuffle.tasks(), [&](int64_t task, int) { shuffle.run(task); });
}

}  // namespace fairsel
