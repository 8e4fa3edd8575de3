// Counts, frequencies and draws. One block does all three for a usual batch, in one launch; a large
// batch gets a whole grid for the counts and for the draws.
#include "common/backend.h"
#include "cuda/stream.cuh"
#include "cuda/warp.cuh"

namespace fairsel {
namespace cuda {
namespace {

constexpr int kThreads = 512;
constexpr int64_t kOneBlockRows = 8192;

// Lanes of one group share an atomic, since there may be only two groups.
__device__ __forceinline__ void count_rows(const GroupDraw& draw) {
  for (int64_t first = grid_thread() - lane_id(); first < draw.rows; first += grid_threads()) {
    const int64_t row = first + lane_id();
    const int32_t group = row < draw.rows ? counted_group(draw, row) : -1;
    const unsigned alike = __match_any_sync(kAllLanes, group);
    if (group < 0 || lane_id() != first_lane(alike)) continue;
    atomicAdd(reinterpret_cast<unsigned long long*>(draw.counts) + group,
              static_cast<unsigned long long>(__popc(alike)));
  }
}

template <typename Real>
__device__ __forceinline__ void draw_rows(const GroupDraw& draw, const Real* running_sums) {
  for (int64_t row = grid_thread(); row < draw.rows; row += grid_threads()) {
    const Real uniform = static_cast<const Real*>(draw.uniforms)[row];
    int32_t group = 0;
    for (int32_t size = draw.num_groups; size > 1; size -= size / 2) {
      group = upper_half_if_past(running_sums, group, size, uniform);
    }
    draw.drawn[row] = group;
  }
}

__global__ void __launch_bounds__(kThreads) count_many(GroupDraw draw) { count_rows(draw); }

template <typename Real>
__global__ void __launch_bounds__(kThreads) draw_many(GroupDraw draw, const Real* running_sums) {
  draw_rows(draw, running_sums);
}

// One block, which also counts and draws if it works `alone`.
template <typename Real>
__global__ void __launch_bounds__(kThreads)
    frequencies(GroupDraw draw, bool alone, Real* running_sums) {
  const int64_t num_groups = draw.num_groups;
  Real* probs = static_cast<Real*>(draw.probs);
  double total = 0;
  if (draw.counts) {
    if (alone && draw.groups) count_rows(draw);
    __syncthreads();  // Every row is counted before the counts are read.
    for (int64_t group = threadIdx.x; group < num_groups; group += kThreads) {
      total += draw.counts[group] + 1.0;
    }
    total = block_prefix<kThreads>(total).total;
  }
  double before = 0;
  for (int64_t first = 0; first < num_groups; first += kThreads) {
    const int64_t group = first + threadIdx.x;
    const bool exists = group < num_groups;
    if (exists && draw.counts) probs[group] = Real(draw.counts[group] + 1.0) / Real(total);
    const double own = exists ? probs[group] : 0;
    const BlockPrefix<double> prefix = block_prefix<kThreads>(own);
    if (exists) running_sums[group] = before + prefix.before + own;
    before += prefix.total;
  }
  __syncthreads();  // Every running sum is written before any row looks its group up.
  if (alone && draw.uniforms) draw_rows(draw, running_sums);
}

template <typename Real>
void draw_groups(const Stream& stream, const GroupDraw& draw) {
  const bool alone = draw.rows <= kOneBlockRows;
  const int64_t blocks = lesser<int64_t>(ceil_div(draw.rows, 4 * kThreads), 512);
  Real* running_sums = stream.scratch<Real>(draw.num_groups);
  if (!alone && draw.groups) stream.launch(count_many, blocks, kThreads, draw);
  stream.launch(frequencies<Real>, 1, kThreads, draw, alone, running_sums);
  if (!alone && draw.uniforms) stream.launch(draw_many<Real>, blocks, kThreads, draw, running_sums);
}

}  // namespace
}  // namespace cuda

template <>
void Backend<Cuda>::draw_groups(const Context& context, const GroupDraw& draw) {
  const cuda::Stream stream(context);
  draw.is_double ? cuda::draw_groups<double>(stream, draw) : cuda::draw_groups<float>(stream, draw);
}

}  // namespace fairsel
