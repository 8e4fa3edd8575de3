// Counts and score sums by group, bin and label. A block gathers its rows in shared memory where
// the table fits. All atomics are on integers: Note [Order-free sums].
#include <type_traits>

#include "common/backend.h"
#include "cuda/stream.cuh"
#include "cuda/warp.cuh"

namespace fairsel {
namespace cuda {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kSharedCells = 2048;

// Shared memory has fast atomics only for 32 bits, so a score is added in three pieces. A tile is
// short enough that their sums cannot overflow.
constexpr int kPieces = 3, kPieceBits = 18;
constexpr int64_t kTileRows = 1 << 13;

struct Totals {
  unsigned long long* counts;
  AtomicSum* scores;
  int* bad;
};

template <typename T>
__global__ void __launch_bounds__(kThreads, 4)
    bin_tile(BinnedRows rows, const T* scores, Totals totals) {
  __shared__ uint32_t counts[kSharedCells], pieces[kPieces][kSharedCells];
  const bool fits = rows.cells() <= kSharedCells;
  const int shared_cells = fits ? rows.cells() : 0;
  for (int cell = threadIdx.x; cell < shared_cells; cell += kThreads) {
    counts[cell] = 0;
    for (auto& piece : pieces) piece[cell] = 0;
  }
  __syncthreads();  // Nothing is added to a cell that is yet to be cleared.

  const int64_t begin = blockIdx.x * kTileRows, end = lesser(begin + kTileRows, rows.size);
  for (int64_t row = begin + threadIdx.x; row < end; row += kThreads) {
    const BinnedRow binned = bin_row(rows, scores, row);
    if (binned.cell < 0) {
      atomicOr(totals.bad, 1);
    } else if (fits) {
      atomicAdd(counts + binned.cell, 1u);
      for (int p = 0; p < kPieces; ++p) {
        const uint32_t piece = binned.score >> (p * kPieceBits) & ((1 << kPieceBits) - 1);
        atomicAdd(pieces[p] + binned.cell, piece);
      }
    } else {
      atomicAdd(totals.counts + binned.cell, 1ull);
      totals.scores[binned.cell].add(binned.score);
    }
  }
  __syncthreads();  // No cell is flushed before its last row.

  for (int cell = threadIdx.x; cell < shared_cells; cell += kThreads) {
    if (counts[cell] == 0) continue;
    FixedSum sum = 0;
    for (int p = 0; p < kPieces; ++p) sum += FixedSum{pieces[p][cell]} << (p * kPieceBits);
    atomicAdd(totals.counts + cell, static_cast<unsigned long long>(counts[cell]));
    totals.scores[cell].add(sum);
  }
}

__global__ void __launch_bounds__(kThreads)
    finish_sums(const AtomicSum* sums, int64_t cells, double* out) {
  for (int64_t cell = grid_thread(); cell < cells; cell += grid_threads()) {
    out[cell] = to_double(sums[cell].value());
  }
}

}  // namespace
}  // namespace cuda

template <>
bool Backend<Cuda>::score_bins(const Context& context, const BinnedRows& rows, BinsOutput out) {
  using namespace cuda;
  const Stream stream(context);
  const int64_t cells = rows.cells();
  const Totals totals{reinterpret_cast<unsigned long long*>(stream.zero(out.counts, cells)),
                      stream.zeros<AtomicSum>(cells), stream.zeros<int>(1)};
  visit_floats(rows.scores, [&](const auto* scores) {
    stream.launch(bin_tile<std::decay_t<decltype(*scores)>>, ceil_div(rows.size, kTileRows),
                  kThreads, rows, scores, totals);
  });
  stream.launch(finish_sums, blocks_for(cells, kThreads), kThreads, totals.scores, cells,
                out.score_sums);
  return !stream.read(totals.bad);
}

}  // namespace fairsel
