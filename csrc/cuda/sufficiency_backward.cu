// The regularizer's gradients, from the stored residuals, with the upstream gradient applied on the
// way. One launch holds blocks of two kinds. Those for the features only write. Those for the
// parameters sum over rows in a fixed order in registers, with no float atomics.
#include <math.h>

#include "common/backend.h"
#include "cuda/tile_product.cuh"

namespace fairsel {
namespace cuda {
namespace {

template <typename L>
__device__ __forceinline__ void feature_gradient(const SufficiencyBatch& batch,
                                                 const SufficiencyGradients& gradients,
                                                 int64_t block, int lanes) {
  using Real = typename L::Real;
  constexpr int kInFlight = 3;
  const int packets = batch.width / L::kCount, slots = batch.slots(), classes = batch.classes;
  const int64_t row = block * (kRowThreads / lanes) + threadIdx.x / lanes;
  if (row >= batch.rows) return;
  const RowIds ids = read_ids(batch, row);
  const auto upstream = upstream_of<Real>(batch, gradients, Target::kFeatures, row);
  auto* out = static_cast<typename L::Element*>(gradients.features) + row * batch.width;

  for (int first = threadIdx.x % lanes; first < packets; first += kInFlight * lanes) {
    Real sums[kInFlight][L::kCount];
#pragma unroll
    for (auto& packet : sums) {
#pragma unroll
      for (Real& sum : packet) sum = ids.bad ? NAN : 0;
    }
    for (int k = 0; k < slots; ++k) {
      const int32_t head = slot_of<Real>(batch, ids, k).head;
      for (int c = 0; c < classes; ++c) {
        const Real factor = logit_gradient(batch, gradients, upstream, row, ids, k, c);
        if (factor == 0) continue;
        const Real* weight = batch.weight_of<Real>(batch.parameters, head * classes + c);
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

// A block takes one tile of rows and as many columns.
template <typename T>
__global__ void __launch_bounds__(kRowThreads)
    tiled_feature_gradient(SufficiencyBatch batch, SufficiencyGradients gradients) {
  using Real = RealOf<T>;
  const int64_t strips = ceil_div(batch.width, kTile);
  const int64_t first_row = blockIdx.x / strips * kTile, first_column = blockIdx.x % strips * kTile;
  const auto row_at = [&](int r) { return lesser(first_row + tile_row(r), batch.rows - 1); };
  RowIds ids[kWarpRows];
  Upstream<Real> upstream[kWarpRows];
  Real sums[kWarpRows];
#pragma unroll
  for (int r = 0; r < kWarpRows; ++r) {
    ids[r] = read_ids(batch, row_at(r));
    upstream[r] = upstream_of<Real>(batch, gradients, Target::kFeatures, row_at(r));
    sums[r] = ids[r].bad ? NAN : 0;
  }
  const auto factor = [&](int r, int64_t head) {
    return logit_gradient(batch, gradients, upstream[r], row_at(r), ids[r], head, 0);
  };
  tile_product<Along::kHeads>(batch, first_column, factor, sums);
  const int64_t column = first_column + lane_id();
#pragma unroll
  for (int r = 0; r < kWarpRows; ++r) {
    if (first_row + tile_row(r) >= batch.rows || column >= batch.width) continue;
    narrow(sums[r], static_cast<T*>(gradients.features)[row_at(r) * batch.width + column]);
  }
}

constexpr int kHeadWarps = kRowThreads / kWarp;
constexpr int64_t kHeadBlocks = 4096;  // Rows are cut into chunks until there are about this many,
constexpr int64_t kMaxChunks = 256;    // but no more than this, as each stores its own sums.

// A block sums one class of one head, over one chunk of rows and one strip of 32 packets.
struct HeadPlan {
  int64_t outputs;
  int64_t strips;
  int64_t chunks;
  int64_t chunk_rows;
  void* partial_sums;  // [chunks, outputs, width + 1], or null if there is one chunk.

  __host__ __device__ int64_t blocks() const { return chunks * outputs * strips; }
};

// An entry of the parameters' gradient. The column after the last is the bias.
template <typename Real>
__device__ __forceinline__ Real* entry_of(const SufficiencyBatch& batch, const Parameters& among,
                                          int64_t output, int64_t column) {
  return column < batch.width ? batch.weight_of<Real>(among, output) + column
                              : batch.bias_of<Real>(among, output);
}

// The derivative of the losses in a row's logit for one class of one head.
template <typename Real>
__device__ __forceinline__ Real head_factor(const SufficiencyBatch& batch,
                                            const SufficiencyGradients& gradients, int64_t row,
                                            int32_t head, int32_t c) {
  // Most rows do not meet this head, and one or two loads tell.
  const bool is_task = head == batch.num_groups, as_own = batch.groups[row] == head;
  const bool as_other = penalty_reaches(gradients, Target::kHeads) &&
                        (batch.exact() || batch.other_groups[row] == head);
  if (!is_task && !as_own && !as_other) return 0;
  const RowIds ids = read_ids(batch, row);
  if (ids.bad) return 0;
  // Where both sampled slots hold this head, the second has a mix of 0.
  const int32_t k = is_task ? batch.group_slots() : batch.exact() ? head : !as_own;
  const auto upstream = upstream_of<Real>(batch, gradients, Target::kHeads, row);
  return logit_gradient(batch, gradients, upstream, row, ids, k, c);
}

template <typename L>
__device__ __forceinline__ void head_gradient(const SufficiencyBatch& batch,
                                              const SufficiencyGradients& gradients,
                                              const HeadPlan& plan) {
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
        first + lane < end ? head_factor<Real>(batch, gradients, first + lane, head, c) : 0;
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
    const bool is_bias = column == kColumns;
    const int64_t place = is_bias ? batch.width : strip * kColumns + column;
    if (is_bias ? strip > 0 : place >= batch.width) continue;
    *(plan.partial_sums ? static_cast<Real*>(plan.partial_sums) + at * (batch.width + 1) + place
                        : entry_of<Real>(batch, gradients.parameters, output, place)) = total;
  }
}

// The parameters' blocks come first, as they take longer.
template <typename L>
__global__ void __launch_bounds__(kRowThreads, kOnHopper && sizeof(typename L::Real) == 4 ? 3 : 2)
    both_gradients(SufficiencyBatch batch, SufficiencyGradients gradients, HeadPlan plan,
                   int lanes) {
  if (blockIdx.x < plan.blocks()) return head_gradient<L>(batch, gradients, plan);
  feature_gradient<L>(batch, gradients, blockIdx.x - plan.blocks(), lanes);
}

// Adds up the chunks. A block takes 32 neighbouring entries.
template <typename Real>
__global__ void __launch_bounds__(kRowThreads)
    finish_heads(SufficiencyBatch batch, HeadPlan plan, Parameters out) {
  __shared__ Real warp_sums[kHeadWarps][kWarp];
  const int64_t columns = batch.width + 1, size = plan.outputs * columns;
  const int64_t entry = int64_t{blockIdx.x} * kWarp + lane_id();
  Real sum = 0;
#pragma unroll 8
  for (int64_t chunk = threadIdx.x / kWarp; chunk < (entry < size ? plan.chunks : 0);
       chunk += kHeadWarps) {
    sum += static_cast<const Real*>(plan.partial_sums)[chunk * size + entry];
  }
  warp_sums[threadIdx.x / kWarp][lane_id()] = sum;
  __syncthreads();  // Every warp's sums are written before the first warp adds them up.
  if (threadIdx.x >= kWarp || entry >= size) return;
  for (int warp = 1; warp < kHeadWarps; ++warp) sum += warp_sums[warp][lane_id()];
  *entry_of<Real>(batch, out, entry / columns, entry % columns) = sum;
}

template <typename L>
HeadPlan plan_heads(const Stream& stream, const SufficiencyBatch& batch) {
  HeadPlan plan{};
  plan.outputs = batch.outputs();
  plan.strips = ceil_div(batch.width / L::kCount, kWarp);
  const int64_t wanted = lesser(ceil_div(kHeadBlocks, plan.outputs * plan.strips), kMaxChunks);
  plan.chunk_rows = ceil_div(batch.rows, wanted * kRowThreads) * kRowThreads;
  plan.chunks = ceil_div(batch.rows, plan.chunk_rows);
  const int64_t size = plan.chunks * plan.outputs * (batch.width + 1);
  if (plan.chunks > 1) plan.partial_sums = stream.scratch<typename L::Real>(size);
  return plan;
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
    const HeadPlan plan = gradients.parameters.weight ? plan_heads<L>(stream, batch) : HeadPlan{};
    const int lanes = team_size(batch.rows, batch.width / L::kCount);
    int64_t blocks = plan.blocks();
    if (gradients.features && tiles_pay(batch)) {
      stream.launch(tiled_feature_gradient<typename L::Element>,
                    ceil_div(batch.rows, kTile) * ceil_div(batch.width, kTile), kRowThreads, batch,
                    gradients);
    } else if (gradients.features) {
      blocks += ceil_div(batch.rows, kRowThreads / lanes);
    }
    if (blocks)
      stream.launch(both_gradients<L>, blocks, kRowThreads, batch, gradients, plan, lanes);
    if (!plan.partial_sums) return;
    stream.launch(finish_heads<typename L::Real>, ceil_div(plan.outputs * (batch.width + 1), kWarp),
                  kRowThreads, batch, plan, gradients.parameters);
  });
}

}  // namespace fairsel
