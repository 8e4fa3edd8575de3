// The parity penalty in three launches, none of which the host waits for. The only atomics are on
// integers, so a step gives the same bits every time.
#include <type_traits>

#include "common/backend.h"
#include "cuda/stream.cuh"
#include "cuda/warp.cuh"

namespace fairsel {
namespace cuda {
namespace {

using namespace parity;

constexpr int kThreads = 256;
constexpr int kTableThreads = kThresholds * kWarp;

template <typename T>
__global__ void __launch_bounds__(kThreads, 1)
    tally_batch(Rows rows, const T* logits, unsigned long long* tally) {
  for (int64_t row = grid_thread(); row < rows.size; row += grid_threads()) {
    tally_row(rows, row, widen(logits[row]), [=](int64_t cell) { atomicAdd(tally + cell, 1ull); });
  }
}

// One block, with a warp for each threshold.
template <typename Real>
__global__ void __launch_bounds__(kTableThreads, 1)
    make_slopes(Rows rows, Step step, double* slopes, double* scale) {
  __shared__ Thresholds at;
  __shared__ double shortfalls[kThresholds];
  const int warp = threadIdx.x / kWarp;
  const double decay = exp(-batch_rows(rows, step) / step.window);
  for (int64_t cell = threadIdx.x; cell < rows.cells(); cell += kTableThreads) {
    update_cell(rows, step, decay, cell);
  }
  __syncthreads();  // No count is read before it is updated.

  Standing sum{};
  for (int64_t group = lane_id(); group < rows.num_groups; group += kWarp) {
    sum = sum + standing_of(rows, step, group, warp);
  }
  sum = {warp_sum(sum.trust), warp_sum(sum.trust_squared),  warp_sum(sum.high),
         warp_sum(sum.low),   warp_sum(sum.high_precision), warp_sum(sum.low_precision)};
  if (lane_id() == 0) at.sums[warp] = sum;
  __syncthreads();  // The weights need every threshold's sums.

  double penalty = threadIdx.x == 0 ? weigh(rows, step, at) : 0;
  __syncthreads();  // The slopes need the weights.

  for (int64_t group = threadIdx.x; group < rows.num_groups; group += kTableThreads) {
    penalty += write_slopes(rows, step, at, group, slopes);
  }
  penalty = warp_sum(penalty);
  if (lane_id() == 0) shortfalls[warp] = penalty;
  __syncthreads();  // Every warp's part is written before they are added.

  if (threadIdx.x != 0) return;
  for (int other = 1; other < kThresholds; ++other) penalty += shortfalls[other];
  *static_cast<Real*>(step.penalty) = is_spoiled(rows, step) ? NAN : penalty;
  *scale = gradient_scale(rows, step);
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 1)
    write_gradient(Rows rows, const T* logits, const double* slopes, const double* scale,
                   RealOf<T>* gradient) {
  for (int64_t row = grid_thread(); row < rows.size; row += grid_threads()) {
    gradient[row] = *scale * row_slope(rows, row, widen(logits[row]), slopes);
  }
}

}  // namespace
}  // namespace cuda

template <>
bool Backend<Cuda>::parity_tally(const Context& context, const parity::Rows& rows, int64_t* tally) {
  using namespace cuda;
  const Stream stream(context);
  stream.zero(tally, rows.cells() + 1);
  if (rows.size == 0) return true;
  visit_floats(rows.logits, [&](const auto* logits) {
    stream.launch(tally_batch<std::decay_t<decltype(*logits)>>, blocks_for(rows.size, kThreads),
                  kThreads, rows, logits, reinterpret_cast<unsigned long long*>(tally));
  });
  return true;
}

template <>
void Backend<Cuda>::parity_gradient(const Context& context, const parity::Rows& rows,
                                    const parity::Step& step) {
  using namespace cuda;
  const Stream stream(context);
  const int64_t num_slopes = rows.num_groups * 2 * kSlopesEach;
  double* slopes = stream.scratch<double>(num_slopes + 1);
  double* scale = slopes + num_slopes;
  visit_floats(rows.logits, [&](const auto* logits) {
    using T = std::decay_t<decltype(*logits)>;
    stream.launch(make_slopes<RealOf<T>>, 1, kTableThreads, rows, step, slopes, scale);
    if (rows.size == 0) return;
    stream.launch(write_gradient<T>, blocks_for(rows.size, kThreads), kThreads, rows, logits,
                  slopes, scale, static_cast<RealOf<T>*>(step.gradient));
  });
}

}  // namespace fairsel
