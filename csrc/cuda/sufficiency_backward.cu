// The regularizer's gradients, from the stored residuals, with the upstream gradient applied on the
// way. The features' gradient is one launch that only writes. The heads' is a sum over rows, taken
// in a fixed order in registers, with no float atomics.
#include <math.h>

#include "common/backend.h"
#include "cuda/packets.cuh"

namespace fairsel {
namespace cuda {
namespace {

template <typename L>
__global__ void __launch_bounds__(kRowThreads, 3)
    feature_gradient(SufficiencyBatch batch, SufficiencyGradients gradients, int lanes) {
  using Real = typename L::Real;
  constexpr int kInFlight = 3;
  const int packets = batch.width / L::kCount, slots = batch.slots(), classes = batch.classes;
  const int64_t row = int64_t{blockIdx.x} * (kRowThreads / lanes) + threadIdx.x / lanes;
  if (row >= batch.rows) return;
  const RowIds ids = read_ids(batch, row);
  const auto upstream = row_upstream<Real>(batch, gradients, Target::kFeatures, ids, row);
  const Real* residuals = static_cast<const Real*>(gradients.residuals) + row * slots * classes;
  auto* out = static_cast<typename L::Element*>(gradients.features) + row * batch.width;

  for (int first = threadIdx.x % lanes; first < packets; first += kInFlight * lanes) {
    Real sums[kInFlight][L::kCount];
#pragma unroll
    for (auto& packet : sums) {
#pragma unroll
      for (Real& sum : packet) sum = ids.state == RowState::kBad ? NAN : 0;
    }
    for (int k = 0; ids.kept() && k < slots; ++k) {
      const Slot<Real> slot = slot_of<Real>(batch, ids, k);
      for (int c = 0; c < classes; ++c) {
        const Real factor = upstream.of(slot) * residuals[k * classes + c];
        if (factor == 0) continue;
        const Real* weight =
            static_cast<const Real*>(batch.weight) + (slot.head * classes + c) * batch.width;
#pragma unroll
        for (int p = 0; p < kInFlight; ++p) {
          const auto w = load_packet<L::kCount>(weight, lesser(first + p * lanes, packets - 1));
#pragma unroll
          for (int i = 0; i < L::kCount; ++i) sums[p][i] += factor * w.values[i];
        }
      }
    }
#pragma unroll
    for (int p = 0; p < kInFlight; ++p) {
      if (first + p * lanes < packets) store_packet(sums[p], out, first + p * lanes);
    }
  }
}

constexpr int kHeadWarps = 8;
constexpr int64_t kHeadBlocks = 4096;  // Rows are cut into chunks until there are about this many,
constexpr int64_t kMaxChunks = 256;    // but no more than this, as each stores its own sums.

// A block sums one class of one head, over one chunk of rows and one strip of 32 packets.
struct HeadPlan {
  int64_t outputs;  // Heads times classes.
  int64_t strips;
  int64_t chunks;
  int64_t chunk_rows;
  void* weight;  // [chunks, outputs, width]
  void* bias;    // [chunks, outputs]
};

// The derivative of the losses in a row's logit for one class of one head.
template <typename Real>
__device__ __forceinline__ Real logit_gradient(const SufficiencyBatch& batch,
                                               const SufficiencyGradients& gradients, int64_t row,
                                               int32_t head, int32_t c) {
  // Most rows do not meet this head, and one or two loads tell.
  const bool as_other = penalty_reaches(gradients, Target::kHeads) &&
                        (batch.exact() || batch.other_groups[row] == head);
  const bool as_own = batch.groups[row] == head;
  if (!as_own && !as_other) return 0;
  const RowIds ids = read_ids(batch, row);
  if (!ids.kept()) return 0;
  // Where both sampled slots hold this head, the second has a mix of 0.
  const int32_t k = batch.exact() ? head : !as_own;
  const Real* residuals = static_cast<const Real*>(gradients.residuals);
  return row_upstream<Real>(batch, gradients, Target::kHeads, ids, row)
             .of(slot_of<Real>(batch, ids, k)) *
         residuals[(row * batch.slots() + k) * batch.classes + c];
}

template <typename L>
__global__ void __launch_bounds__(kHeadWarps* kWarp, 3)
    head_gradient(SufficiencyBatch batch, SufficiencyGradients gradients, HeadPlan plan) {
  using Real = typename L::Real;
  constexpr int kInFlight = 4;
  const int lane = lane_id(), warp = threadIdx.x / kWarp;
  // Neighbouring blocks take the same rows, and so share them through the L2 cache.
  const int64_t strip = blockIdx.x % plan.strips, output = blockIdx.x / plan.strips % plan.outputs;
  const int64_t chunk = blockIdx.x / plan.strips / plan.outputs;
  const int32_t head = output / batch.classes, c = output % batch.classes;
  const int64_t packets = batch.width / L::kCount,
                packet = lesser(strip * kWarp + lane, packets - 1);
  const int64_t end = lesser((chunk + 1) * plan.chunk_rows, batch.rows);

  // Each lane looks at one row. The warp then reads, together, the rows that meet this head.
  Real sums[L::kCount] = {}, bias = 0;
  for (int64_t first = chunk * plan.chunk_rows + warp * kWarp; first < end;
       first += kHeadWarps * kWarp) {
    const Real own =
        first + lane < end ? logit_gradient<Real>(batch, gradients, first + lane, head, c) : 0;
    const auto* features =
        static_cast<const typename L::Element*>(batch.features.data) + first * batch.width;
    bias += own;
    for (unsigned rows = __ballot_sync(kAllLanes, own != 0); rows;) {
      Packet<typename L::Element, L::kCount> x[kInFlight] = {};
      Real factors[kInFlight] = {};
#pragma unroll
      for (int r = 0; r < kInFlight; ++r, rows &= rows - 1) {
        if (rows == 0) continue;
        x[r] = load_packet<L::kCount>(features + first_lane(rows) * batch.width, packet);
        factors[r] = __shfl_sync(kAllLanes, own, first_lane(rows));
      }
#pragma unroll
      for (int r = 0; r < kInFlight; ++r) {
#pragma unroll
        for (int i = 0; i < L::kCount; ++i) sums[i] += factors[r] * widen(x[r].values[i]);
      }
    }
  }

  constexpr int kColumns = kWarp * L::kCount;
  __shared__ Real warp_sums[kHeadWarps][kColumns + 1];  // The last column is the bias.
#pragma unroll
  for (int i = 0; i < L::kCount; ++i) warp_sums[warp][lane * L::kCount + i] = sums[i];
  bias = warp_sum(bias);
  if (lane == 0) warp_sums[warp][kColumns] = bias;
  __syncthreads();  // Every warp's sums are written before they are added up.
  const int64_t at = chunk * plan.outputs + output;
  for (int column = threadIdx.x; column <= kColumns; column += kHeadWarps * kWarp) {
    Real total = 0;
    for (const auto& of_warp : warp_sums) total += of_warp[column];
    if (column == kColumns) {
      if (strip == 0) static_cast<Real*>(plan.bias)[at] = total;
    } else if (strip * kColumns + column < batch.width) {
      static_cast<Real*>(plan.weight)[at * batch.width + strip * kColumns + column] = total;
    }
  }
}

// Adds up the chunks. A block takes 32 neighbouring entries, counting the weights then the biases.
template <typename Real>
__global__ void __launch_bounds__(kHeadWarps* kWarp)
    finish_heads(HeadPlan plan, int64_t weights, Real* weight, Real* bias) {
  __shared__ Real warp_sums[kHeadWarps][kWarp];
  const int64_t entry = int64_t{blockIdx.x} * kWarp + lane_id();
  const bool is_weight = entry < weights;
  const int64_t at = is_weight ? entry : entry - weights, size = is_weight ? weights : plan.outputs;
  const Real* chunks = static_cast<const Real*>(is_weight ? plan.weight : plan.bias);
  Real sum = 0;
#pragma unroll 8
  for (int64_t chunk = threadIdx.x / kWarp; chunk < (at < size ? plan.chunks : 0);
       chunk += kHeadWarps) {
    sum += chunks[chunk * size + at];
  }
  warp_sums[threadIdx.x / kWarp][lane_id()] = sum;
  __syncthreads();  // Every warp's sums are written before the first warp adds them up.
  if (threadIdx.x >= kWarp || at >= size) return;
  for (int warp = 1; warp < kHeadWarps; ++warp) sum += warp_sums[warp][lane_id()];
  (is_weight ? weight : bias)[at] = sum;
}

template <typename L>
void launch_head_gradient(const Stream& stream, const SufficiencyBatch& batch,
                          const SufficiencyGradients& gradients) {
  using Real = typename L::Real;
  constexpr int kThreads = kHeadWarps * kWarp;
  HeadPlan plan{};
  plan.outputs = batch.num_groups * batch.classes;
  plan.strips = ceil_div(batch.width / L::kCount, kWarp);
  const int64_t wanted = lesser(ceil_div(kHeadBlocks, plan.outputs * plan.strips), kMaxChunks);
  plan.chunk_rows = ceil_div(batch.rows, wanted * kThreads) * kThreads;
  plan.chunks = ceil_div(batch.rows, plan.chunk_rows);
  const int64_t weights = plan.outputs * batch.width;
  plan.weight = gradients.weight;
  plan.bias = gradients.bias;
  if (plan.chunks > 1) {
    Real* partial_sums = stream.scratch<Real>(plan.chunks * (weights + plan.outputs));
    plan.weight = partial_sums;
    plan.bias = partial_sums + plan.chunks * weights;
  }
  stream.launch(head_gradient<L>, plan.chunks * plan.outputs * plan.strips, kThreads, batch,
                gradients, plan);
  if (plan.chunks == 1) return;
  stream.launch(finish_heads<Real>, ceil_div(weights + plan.outputs, kWarp), kThreads, plan,
                weights, static_cast<Real*>(gradients.weight), static_cast<Real*>(gradients.bias));
}

}  // namespace
}  // namespace cuda

template <>
void Backend<Cuda>::sufficiency_backward(const Context& context, const SufficiencyBatch& batch,
                                         const SufficiencyGradients& gradients) {
  using namespace cuda;
  const Stream stream(context);
  with_layout(batch, gradients.features, [&](auto layout) {
    using L = decltype(layout);
    if (gradients.weight) launch_head_gradient<L>(stream, batch, gradients);
    if (!gradients.features) return;
    const int lanes = team_size(batch.rows, batch.width / L::kCount);
    stream.launch(feature_gradient<L>, ceil_div(batch.rows, kRowThreads / lanes), kRowThreads,
                  batch, gradients, lanes);
  });
}

}  // namespace fairsel
