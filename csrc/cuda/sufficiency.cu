// The regularizer's forward pass, in two launches. The first fuses the logits of two slots at a
// time, their log-likelihoods, the residuals and both losses; the features come from memory once
// and no logits are kept. The second adds the blocks' sums in a fixed order, with no float atomics.
#include "common/backend.h"
#include "common/likelihood.h"
#include "cuda/packets.cuh"

namespace fairsel {
namespace cuda {
namespace {

constexpr int kFinishThreads = 1024;

// The lanes that share a row. All teams of a warp must call its functions together.
template <typename L>
struct Team {
  using Real = typename L::Real;
  const typename L::Element* features;
  int lanes;
  int member;

  // The logits of classes first_class onwards under two heads. Past the last class, that repeats.
  template <int kClasses>
  __device__ __forceinline__ void logits(const SufficiencyBatch& batch,
                                         const Slot<Real> (&slots)[2], int first_class,
                                         Real (&out)[kClasses][2]) const {
    constexpr int kInFlight = 4;
    const int classes = batch.classes, packets = batch.width / L::kCount;
    const int heads = slots[0].head == slots[1].head ? 1 : 2;
    const auto output = [&](int c, int s) {
      return slots[s].head * classes + lesser(first_class + c, classes - 1);
    };
    Real sums[kClasses][2] = {};
    for (int first = member; first < packets; first += kInFlight * lanes) {
      Packet<typename L::Element, L::kCount> x[kInFlight];
#pragma unroll
      for (int p = 0; p < kInFlight; ++p) {
        x[p] = load_packet<L::kCount>(features, lesser(first + p * lanes, packets - 1));
      }
#pragma unroll
      for (int k = 0; k < 2 * kClasses; ++k) {
        if (k % 2 >= heads) continue;
        const Real* weight =
            static_cast<const Real*>(batch.weight) + output(k / 2, k % 2) * batch.width;
#pragma unroll
        for (int p = 0; p < kInFlight; ++p) {
          if (first + p * lanes >= packets) continue;
          const auto w = load_packet<L::kCount>(weight, first + p * lanes);
#pragma unroll
          for (int i = 0; i < L::kCount; ++i)
            sums[k / 2][k % 2] += widen(x[p].values[i]) * w.values[i];
        }
      }
    }
#pragma unroll
    for (int k = 0; k < 2 * kClasses; ++k) {
      const Real sum = heads == 1 ? sums[k / 2][0] : sums[k / 2][k % 2];
      out[k / 2][k % 2] =
          warp_sum(sum, lanes) + static_cast<const Real*>(batch.bias)[output(k / 2, k % 2)];
    }
  }

  // Both slots' log-likelihoods. Their residuals are stored where the pointer is not null.
  __device__ __forceinline__ void binary(const SufficiencyBatch& batch, RowIds ids,
                                         const Slot<Real> (&slots)[2], Real* const (&residuals)[2],
                                         Real (&log_likelihoods)[2]) const {
    Real z[1][2];
    logits(batch, slots, 0, z);
    // Even lanes take one slot and odd lanes the other, which halves the calls to exp and log.
    const Likelihood<Real> own = binary_likelihood(member % 2 ? z[0][1] : z[0][0], ids.label != 0);
    const Real neighbour = __shfl_xor_sync(kAllLanes, own.log_likelihood, 1);
#pragma unroll
    for (int s = 0; s < 2; ++s) {
      log_likelihoods[s] = member % 2 == s ? own.log_likelihood : neighbour;
      if (residuals[s] && member == s) *residuals[s] = ids.kept() ? own.residual : 0;
    }
  }

  // The same for several classes, by a running softmax. A lane parks some of the logits where their
  // residuals go, and turns them into residuals once the total is known.
  __device__ __forceinline__ void softmax(const SufficiencyBatch& batch, RowIds ids,
                                          const Slot<Real> (&slots)[2], Real* const (&residuals)[2],
                                          Real (&log_likelihoods)[2]) const {
    Real top[2] = {}, total[2] = {}, at_label[2] = {};
    Real pair[2][2];  // Two classes share each read of the features.
    for (int c = 0; c < batch.classes; ++c) {
      if (c % 2 == 0) logits(batch, slots, c, pair);
      const Real z[2] = {c % 2 ? pair[1][0] : pair[0][0], c % 2 ? pair[1][1] : pair[0][1]};
#pragma unroll
      for (int s = 0; s < 2; ++s) {
        if (residuals[s] && (c & (lanes - 1)) == member) residuals[s][c] = z[s];
        if (c == ids.label) at_label[s] = z[s];
        const bool leads = c == 0 || z[s] > top[s];
        // Classes masked by a bias of -infinity must not give infinity - infinity.
        const Real distance = leads ? top[s] - z[s] : z[s] - top[s];
        const Real ratio = c == 0 || z[s] == -INFINITY ? 0 : exp_nonpositive(distance);
        total[s] = leads ? total[s] * ratio + 1 : total[s] + ratio;
        top[s] = leads ? z[s] : top[s];
      }
    }
#pragma unroll
    for (int s = 0; s < 2; ++s) {
      log_likelihoods[s] = at_label[s] - top[s] - log_from_one(total[s]);
      for (int c = member; residuals[s] && c < batch.classes; c += lanes) {
        const Real probability = exp_nonpositive(residuals[s][c] - top[s]) / total[s];
        residuals[s][c] = ids.kept() ? Real(c == ids.label) - probability : 0;
      }
    }
  }
};

// The result is valid in thread 0.
template <int kThreads>
__device__ LossSums block_sum(LossSums sums) {
  __shared__ LossSums warp_sums[kThreads / kWarp];
  const auto over_warp = [](LossSums own) {
    return LossSums{warp_sum(own.penalty), warp_sum(own.head_loss), warp_sum(own.kept)};
  };
  sums = over_warp(sums);
  if (lane_id() == 0) warp_sums[threadIdx.x / kWarp] = sums;
  __syncthreads();  // Every warp's sums are written before the first warp reads them.
  if (threadIdx.x >= kWarp) return sums;
  return over_warp(lane_id() < kThreads / kWarp ? warp_sums[lane_id()] : LossSums{});
}

template <typename L, bool kBinary>
__global__ void __launch_bounds__(kRowThreads,
                                  kOnHopper && kBinary && sizeof(typename L::Real) == 4 ? 3 : 2)
    row_losses(SufficiencyBatch batch, SufficiencyLosses out, int lanes, LossSums* block_sums) {
  using Real = typename L::Real;
  const int teams = kRowThreads / lanes, member = threadIdx.x % lanes, slots = batch.slots();
  LossSums sums{};
  for (int64_t first = int64_t{blockIdx.x} * teams; first < batch.rows;
       first += gridDim.x * teams) {
    // Teams past the end repeat the last row, to stay in step with their warp, and store nothing.
    const bool active = first + threadIdx.x / lanes < batch.rows;
    const int64_t row = lesser(first + threadIdx.x / lanes, batch.rows - 1);
    const auto* features = static_cast<const typename L::Element*>(batch.features.data);
    const Team<L> team{features + row * batch.width, lanes, member};
    const RowIds ids = read_ids(batch, row);

    Real penalty = 0, own = 0;
    for (int k = 0; k < slots; k += 2) {
      const bool paired = k + 1 < slots;
      const Slot<Real> pair[2] = {slot_of<Real>(batch, ids, k),
                                  slot_of<Real>(batch, ids, k + paired)};
      Real* const stored = active && out.residuals ? static_cast<Real*>(out.residuals) +
                                                         (row * slots + k) * batch.classes
                                                   : nullptr;
      Real* const residuals[2] = {stored, stored && paired ? stored + batch.classes : nullptr};
      Real log_likelihoods[2];
      if constexpr (kBinary) {
        team.binary(batch, ids, pair, residuals, log_likelihoods);
      } else {
        team.softmax(batch, ids, pair, residuals, log_likelihoods);
      }
      penalty += pair[0].mix * log_likelihoods[0] + (paired ? pair[1].mix * log_likelihoods[1] : 0);
      own = pair[0].is_own ? log_likelihoods[0] : pair[1].is_own ? log_likelihoods[1] : own;
    }

    if (!active || member != 0) continue;
    Real head_loss = own * head_loss_factor<Real>(batch, ids);
    if (!ids.kept()) penalty = head_loss = ids.state == RowState::kBad ? NAN : 0;
    sums.add({penalty, head_loss, ids.state != RowState::kIgnored});
    if (batch.reduction == Reduction::kNone) {
      static_cast<Real*>(out.penalty)[row] = penalty;
      static_cast<Real*>(out.head_loss)[row] = head_loss;
    }
  }
  sums = block_sum<kRowThreads>(sums);
  if (threadIdx.x == 0) block_sums[blockIdx.x] = sums;
}

template <typename Real>
__global__ void __launch_bounds__(kFinishThreads)
    finish_losses(const LossSums* block_sums, int blocks, Reduction reduction,
                  SufficiencyLosses out) {
  LossSums sums{};
#pragma unroll 4
  for (int block = threadIdx.x; block < blocks; block += kFinishThreads)
    sums.add(block_sums[block]);
  sums = block_sum<kFinishThreads>(sums);
  if (threadIdx.x == 0) write_reduced<Real>(sums, reduction, out);
}

}  // namespace
}  // namespace cuda

template <>
bool Backend<Cuda>::sufficiency(const Context& context, const SufficiencyBatch& batch,
                                const SufficiencyLosses& out) {
  using namespace cuda;
  const Stream stream(context);
  with_layout(batch, nullptr, [&](auto layout) {
    using L = decltype(layout);
    // Every lane of a team repeats the softmax, which favours smaller teams.
    const int lanes = team_size(batch.rows, batch.width / L::kCount / (batch.classes > 1 ? 2 : 1));
    const int blocks = blocks_for(batch.rows, kRowThreads / lanes);
    LossSums* block_sums = stream.scratch<LossSums>(blocks);
    stream.launch(batch.classes == 1 ? row_losses<L, true> : row_losses<L, false>, blocks,
                  kRowThreads, batch, out, lanes, block_sums);
    stream.launch(finish_losses<typename L::Real>, 1, kFinishThreads, block_sums, blocks,
                  batch.reduction, out);
  });
  return true;
}

}  // namespace fairsel
