// The curves' counts: sort, find how many rows each point accepts, count the tags between
// neighbouring points tile by tile, then accumulate along the points.
#include "common/backend.h"
#include "cuda/sort_rows.cuh"
#include "cuda/tag_counts.cuh"

namespace fairsel {
namespace cuda {
namespace {

using Count = unsigned long long;  // The int64_t of the output, as atomicAdd spells it.

constexpr int kThreads = kCountThreads;
constexpr int kRowsPerThread = 16;
constexpr int64_t kTileRows = kThreads * kRowsPerThread;

template <typename Sorted>
__global__ void __launch_bounds__(kThreads)
    find_points(Sorted sorted, int64_t size, int64_t points, int64_t* accepted) {
  for (int64_t point = grid_thread(); point < points; point += grid_threads()) {
    accepted[point] = accepted_at(sorted, size, point, points);
  }
}

// Run twice. With `accepted` null, it counts the runs that end in each tile into runs[tile + 1].
// Once those are accumulated, it writes where each run ends.
template <typename Sorted>
__global__ void __launch_bounds__(kThreads)
    find_runs(Sorted sorted, int64_t size, uint32_t* runs, int64_t* accepted) {
  const int64_t first = grid_thread() * kRowsPerThread;
  unsigned ends = 0;
  for (int i = 0; i < kRowsPerThread && first + i < size; ++i) {
    const int64_t row = first + i;
    ends |= (row + 1 == size || sorted[row + 1].key() != sorted[row].key() ? 1u : 0u) << i;
  }
  const BlockPrefix<uint32_t> prefix = block_prefix<kThreads, uint32_t>(__popc(ends));
  if (!accepted) {
    if (threadIdx.x == 0) runs[blockIdx.x + 1] = prefix.total;
    return;
  }
  for (int64_t point = runs[blockIdx.x] + prefix.before; ends; ends &= ends - 1) {
    accepted[point++] = first + first_lane(ends) + 1;
  }
}

template <typename Sorted>
__global__ void __launch_bounds__(kThreads)
    count_points(Sorted sorted, int64_t size, int64_t tags, const int64_t* accepted, int64_t points,
                 CurvesOutput out) {
  for (int64_t point = grid_thread(); point < points; point += grid_threads()) {
    out.confidence[point] = confidence_of(sorted[accepted[point] - 1].key());
  }
  Count* const counts = reinterpret_cast<Count*>(out.counts);
  const int64_t begin = blockIdx.x * kTileRows, end = lesser(begin + kTileRows, size);
  const Steps steps{points, accepted, nullptr};
  const int64_t low = steps.of(begin, 0, points - 1);
  const int64_t high = steps.of(end - 1, low, points - 1);
  if (low == high) return count_tags(sorted, begin, end, tags, counts + low, points);
  for (int64_t row = begin + threadIdx.x; row < end; row += kThreads) {
    atomicAdd(counts + sorted[row].tag() * points + steps.of(row, low, high), Count{1});
  }
}

template <typename Sorted>
void scan_curves(const Stream& stream, const ScoredRows& rows, Sorted sorted, int64_t points,
                 const AllocateCurves& allocate) {
  const int64_t tiles = ceil_div(rows.size, kTileRows), tags = rows.groups.count * kOutcomes;
  uint32_t* runs = nullptr;
  if (points == 0) {
    runs = stream.zeros<uint32_t>(tiles + 1);
    stream.launch(find_runs<Sorted>, tiles, kThreads, sorted, rows.size, runs, nullptr);
    accumulate(stream, runs, 1, tiles + 1);
    points = stream.read(runs + tiles);
  }
  const CurvesOutput out = allocate(points);
  int64_t* accepted = stream.scratch<int64_t>(points);
  if (runs) {
    stream.launch(find_runs<Sorted>, tiles, kThreads, sorted, rows.size, runs, accepted);
  } else {
    stream.launch(find_points<Sorted>, blocks_for(points, kThreads), kThreads, sorted, rows.size,
                  points, accepted);
  }
  stream.zero(out.counts, tags * points);
  stream.launch(count_points<Sorted>, tiles, kThreads, sorted, rows.size, tags, accepted, points,
                out);
  accumulate(stream, reinterpret_cast<Count*>(out.counts), tags, points);
}

}  // namespace
}  // namespace cuda

template <>
bool Backend<Cuda>::coverage_curves(const Context& context, const ScoredRows& rows, int64_t points,
                                    const AllocateCurves& allocate) {
  const cuda::Stream stream(context);
  return cuda::with_sorted_rows(stream, rows, [&](auto sorted) {
    cuda::scan_curves(stream, rows, sorted, points, allocate);
  });
}

}  // namespace fairsel
