// Tables by step of coverage. A block takes a tile of rows of a fixed length, whatever the steps.
// The atomics add doubles: counts are exact, but the last bits of weights depend on their order.
#include "common/backend.h"
#include "cuda/stream.cuh"
#include "cuda/warp.cuh"

namespace fairsel {
namespace cuda {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kTileRows = 8192;
constexpr int kSharedCells = 4096;
constexpr int64_t kWindowRows = 128;

// A tile within one step. Its rows meet in a few cells, so each thread sums the overall ones
// itself, and threads take turns among as many copies of the groups' cells as shared memory holds.
__device__ void add_to_one_table(const RowTally& tally, int64_t begin, int64_t end, double* table) {
  __shared__ double copies[kSharedCells];
  const int64_t cells = tally.rows.num_groups * tally.kinds;
  const int count = cells ? lesser<int64_t>(kSharedCells / cells, kThreads) : 0;
  for (int cell = threadIdx.x; cell < count * cells; cell += kThreads) copies[cell] = 0;
  __syncthreads();  // Nothing is added to a copy that is yet to be cleared.

  double overall[kMostKinds] = {};
  for (int64_t row = begin + threadIdx.x; row < end; row += kThreads) {
    const int kind = tally.kind_of(row);
    const double weight = tally.rows.weight(row);
#pragma unroll
    for (int each = 0; each < kMostKinds; ++each) overall[each] += each == kind ? weight : 0;
    tally.rows.for_each_group(row, [&](int64_t group) {
      const int64_t cell = group * tally.kinds + kind;
      atomicAdd(count ? copies + cell * count + threadIdx.x % count : table + cell, weight);
    });
  }
#pragma unroll
  for (int kind = 0; kind < kMostKinds; ++kind) {
    const double sum = warp_sum(overall[kind]);
    if (lane_id() == 0 && sum != 0) atomicAdd(table + cells + kind, sum);
  }
  __syncthreads();  // No copy is flushed before its last row.

  for (int cell = threadIdx.x; count && cell < cells; cell += kThreads) {
    double sum = 0;
    for (int copy = 0; copy < count; ++copy) sum += copies[cell * count + copy];
    if (sum != 0) atomicAdd(table + cell, sum);
  }
}

__global__ void __launch_bounds__(kThreads, 2) add_rows(RowTally tally) {
  const Steps& steps = tally.steps;
  const int64_t begin = blockIdx.x * kTileRows;
  const int64_t end = lesser(begin + kTileRows, steps.ends[steps.count - 1]);
  if (begin >= end) return;
  const int64_t low = steps.of(begin, 0, steps.count), high = steps.of(end - 1, low, steps.count);
  if (low == high && !tally.units) {
    return add_to_one_table(tally, begin, end, steps.tables + low * tally.table_size());
  }
  for (int64_t row = begin + threadIdx.x; row < end; row += kThreads) {
    double* const cells =
        steps.tables + steps.of(row, low, high) * tally.table_size() + tally.cell_of(row);
    const double weight = tally.rows.weight(row);
    atomicAdd(cells + tally.rows.num_groups * tally.kinds, weight);
    tally.rows.for_each_group(
        row, [&](int64_t group) { atomicAdd(cells + group * tally.kinds, weight); });
  }
}

// A thread for each place in the window, so that a warp reads and adds to neighbouring addresses.
__global__ void __launch_bounds__(kThreads, 2) add_windows(WindowTally tally) {
  const Steps& steps = tally.steps;
  const int64_t begin = blockIdx.x * kWindowRows;
  const int64_t end = lesser(begin + kWindowRows, steps.ends[steps.count - 1]);
  for (int64_t place = threadIdx.x; place < tally.width; place += kThreads) {
    for (int64_t row = begin; row < end;) {
      const int64_t step = steps.of(row, 0, steps.count);
      double* const cells = steps.tables + step * tally.table_size() + place;
      double overall = 0;
      for (const int64_t until = lesser(steps.ends[step], end); row < until; ++row) {
        const double term = tally.rows.weight(row) * tally.window(row)[place];
        if (term == 0) continue;
        overall += term;
        tally.rows.for_each_group(
            row, [&](int64_t group) { atomicAdd(cells + group * tally.width, term); });
      }
      atomicAdd(cells + tally.rows.num_groups * tally.width, overall);
    }
  }
}

}  // namespace
}  // namespace cuda

template <>
void Backend<Cuda>::tally_rows(const Context& context, const RowTally& tally) {
  using namespace cuda;
  const Stream stream(context);
  stream.zero(tally.steps.tables, tally.steps.count * tally.table_size());
  stream.launch(add_rows, ceil_div(tally.rows.size, kTileRows), kThreads, tally);
}

template <>
void Backend<Cuda>::tally_windows(const Context& context, const WindowTally& tally) {
  using namespace cuda;
  const Stream stream(context);
  stream.zero(tally.steps.tables, tally.steps.count * tally.table_size());
  stream.launch(add_windows, ceil_div(tally.rows.size, kWindowRows), kThreads, tally);
}

}  // namespace fairsel
