// The one sort, carrying each row's index where it otherwise carries its group. CUB's sort is
// stable, so tied rows keep their order.
#include "common/backend.h"
#include "cuda/sort_rows.cuh"

namespace fairsel {
namespace cuda {
namespace {

constexpr int kThreads = 256;

template <typename Sorted>
__global__ void __launch_bounds__(kThreads, 4)
    write_ranks(Sorted sorted, int64_t size, RankOutput out) {
  for (int64_t row = grid_thread(); row < size; row += grid_threads()) {
    write_rank(sorted, row, size, out);
  }
}

__global__ void __launch_bounds__(kThreads, 4) gather_each(Gather gather) {
  visit_integers(gather.column, [&](const auto* column) {
    for (int64_t place = grid_thread(); place < gather.size; place += grid_threads()) {
      gather.copy(column, place);
    }
  });
}

}  // namespace
}  // namespace cuda

template <>
bool Backend<Cuda>::rank_rows(const Context& context, const ScoredRows& rows, RankOutput out) {
  using namespace cuda;
  const Stream stream(context);
  return with_sorted_rows(stream, rows, [&](auto sorted) {
    stream.launch(write_ranks<decltype(sorted)>, blocks_for(rows.size, kThreads), kThreads, sorted,
                  rows.size, out);
  });
}

template <>
void Backend<Cuda>::gather_rows(const Context& context, const Gather& gather) {
  using namespace cuda;
  Stream(context).launch(gather_each, blocks_for(gather.size, kThreads), kThreads, gather);
}

}  // namespace fairsel
