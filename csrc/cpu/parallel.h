// Parallel loops on OpenMP. A task must not throw.
// With GCC they share the threads of torch's libgomp. Clang links libomp, which starts its own.
#pragma once

#ifdef _OPENMP
#include <omp.h>
#endif

#include "common/context.h"
#include "cpu/dispatch.h"

namespace fairsel::cpu {

// All the threads, or one for work too small to pay for waking the others.
inline int threads_for(const Context& context, int64_t work, int64_t parallel_from) {
  return work < parallel_from ? 1 : usable_threads(context.threads);
}

// Part `index` of `parts` nearly equal parts of [0, size).
inline RowRange part_of(int64_t size, int64_t index, int64_t parts) {
  return {size * index / parts, size * (index + 1) / parts};
}

// Calls run(task, thread) for each task. A thread takes consecutive tasks, and the same ones in
// each loop of this size, so it finds its rows still in its own cache.
template <typename Run>
void parallel_for(int threads, int64_t tasks, Run run) {
#ifdef _OPENMP
  if (threads > 1 && tasks > 1) {
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int64_t task = 0; task < tasks; ++task) run(task, omp_get_thread_num());
    return;
  }
#endif
  (void)threads;
  for (int64_t task = 0; task < tasks; ++task) run(task, 0);
}

}  // namespace fairsel::cpu
