// The regularizer's forward pass. It fuses the logits of a few slots at a time, their
// log-likelihoods, the residuals and the losses; the features come from memory once, and only the
// classifier's logits are kept. The blocks' sums are added in a fixed order, with no float atomics.
#include "common/backend.h"
#include "common/likelihood.h"
#include "cuda/tile_product.cuh"

namespace fairsel {
namespace cuda {
namespace {

// Up to this many, the last block adds the sums. More would spend longer on their tickets than a
// second launch takes.
constexpr int64_t kMaxTicketBlocks = 512;

// One slot of one row, and where its results go. A null pointer stores nothing.
template <typename Real>
struct Place {
  int32_t head;
  bool counts;
  Real* residuals;
  Real* logits;
};

// The lanes that share a row. All teams of a block must call its functions together.
template <typename L>
struct Team {
  using Real = typename L::Real;
  const typename L::Element* features;
  int lanes;
  int member;
  int32_t label;
  Real weight;

  // Every member gets the same bits.
  template <int kSize>
  __device__ __forceinline__ void sum(Real (&values)[kSize]) const {
#pragma unroll
    for (Real& value : values) value = warp_sum(value, lanes);
    if (lanes <= kWarp) return;
    __shared__ Real warp_sums[kRowThreads / kWarp][kSize];
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (lane_id() == 0) warp_sums[threadIdx.x / kWarp][i] = values[i];
      values[i] = 0;
    }
    __syncthreads();  // Every warp's sums are written before its team reads them.
    for (int warp = 0; warp < lanes / kWarp; ++warp) {
#pragma unroll
      for (int i = 0; i < kSize; ++i)
        values[i] += warp_sums[(threadIdx.x - member) / kWarp + warp][i];
    }
    __syncthreads();  // The sums are read before the next call overwrites them.
  }

  // out[c * kSlots + s] is the logit of class first_class + c in slot s, for the first `used`
  // slots. Past the last class, that repeats.
  template <int kSlots, int kSize>
  __device__ __forceinline__ void logits(const SufficiencyBatch& batch,
                                         const Place<Real> (&places)[kSlots], int used,
                                         int first_class, Real (&out)[kSize]) const {
    constexpr int kInFlight = L::kCount == 8 ? 2 : 4;
    const int classes = batch.classes, packets = batch.width / L::kCount;
    const auto output = [&](int i) {
      return places[i % kSlots].head * classes + lesser(first_class + i / kSlots, classes - 1);
    };
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      out[i] = member == 0 ? *batch.bias_of<Real>(batch.parameters, output(i)) : 0;
    }
    for (int first = member; first < packets; first += kInFlight * lanes) {
      Packet<typename L::Element, L::kCount> x[kInFlight];
#pragma unroll
      for (int p = 0; p < kInFlight; ++p) {
        x[p] = load_packet<L::kCount>(features, lesser(first + p * lanes, packets - 1));
      }
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (i % kSlots >= used) continue;
        const Real* row = batch.weight_of<Real>(batch.parameters, output(i));
#pragma unroll
        for (int p = 0; p < kInFlight; ++p) {
          if (first + p * lanes >= packets) continue;
          const auto w = load_packet<L::kCount>(row, first + p * lanes);
#pragma unroll
          for (int e = 0; e < L::kCount; ++e) out[i] += widen(x[p].values[e]) * w.values[e];
        }
      }
    }
    sum(out);
  }

  // The log-likelihoods of three slots of one logit. A lane takes each, to share the exp and log.
  __device__ __forceinline__ void likelihoods(const SufficiencyBatch& batch,
                                              const Place<Real> (&places)[3], int used,
                                              Real (&out)[3]) const {
    Real z[3];
    logits(batch, places, used, 0, z);
    const auto own = binary_likelihood(member == 0 ? z[0] : member == 1 ? z[1] : z[2], label != 0);
#pragma unroll
    for (int s = 0; s < 3; ++s) {
      out[s] = __shfl_sync(kAllLanes, own.log_likelihood, lane_id() - member % kWarp + s);
      if (member != s) continue;
      write_if_wanted(places[s].residuals, 0, places[s].counts ? own.residual * weight : 0);
      write_if_wanted(places[s].logits, 0, z[s]);
    }
  }

  // Those of two slots of several classes, by a running softmax. A lane parks some of the logits
  // where their residuals go, and turns them into residuals once the total is known.
  __device__ __forceinline__ void likelihoods(const SufficiencyBatch& batch,
                                              const Place<Real> (&places)[2], int used,
                                              Real (&out)[2]) const {
    Real top[2] = {}, total[2] = {}, at_label[2] = {};
    Real pair[4];  // Two classes share each read of the features.
    for (int c = 0; c < batch.classes; ++c) {
      if (c % 2 == 0) logits(batch, places, used, c, pair);
#pragma unroll
      for (int s = 0; s < 2; ++s) {
        const Real z = c % 2 ? pair[2 + s] : pair[s];
        if ((c & (lanes - 1)) == member) {
          write_if_wanted(places[s].residuals, c, z);
          write_if_wanted(places[s].logits, c, z);
        }
        if (c == label) at_label[s] = z;
        const bool leads = c == 0 || z > top[s];
        // Classes masked by a bias of -infinity must not give infinity - infinity.
        const Real ratio =
            c == 0 || z == -INFINITY ? 0 : exp_nonpositive(leads ? top[s] - z : z - top[s]);
        total[s] = leads ? total[s] * ratio + 1 : total[s] + ratio;
        top[s] = leads ? z : top[s];
      }
    }
#pragma unroll
    for (int s = 0; s < 2; ++s) {
      out[s] = at_label[s] - top[s] - log_from_one(total[s]);
      Real* residuals = places[s].residuals;
      for (int c = member; residuals && c < batch.classes; c += lanes) {
        const Real probability = exp_nonpositive(residuals[c] - top[s]) / total[s];
        residuals[c] = places[s].counts ? (Real(c == label) - probability) * weight : 0;
      }
    }
  }
};

struct Outputs {
  Losses losses;
  Saved saved;
  LossSums* block_sums;
  unsigned long long* ticket;  // Null if a second launch adds the blocks' sums.
};

// Of slot `k`, which stores nothing unless it `exists`.
template <typename Real>
__device__ __forceinline__ Place<Real> place_of(const SufficiencyBatch& batch, const Outputs& out,
                                                int64_t row, RowIds ids, int32_t k, bool exists) {
  const Slot<Real> slot = slot_of<Real>(batch, ids, k);
  Real *residuals = static_cast<Real*>(out.saved.residuals),
       *logits = static_cast<Real*>(out.losses.logits);
  return {slot.head, exists && counts(batch, ids, slot),
          exists && residuals ? residuals + (row * batch.slots() + k) * batch.classes : nullptr,
          exists && slot.is_task ? logits + row * batch.classes : nullptr};
}

// One row's losses, before its weight.
template <typename Real>
struct RowLosses {
  Real penalty, own, task;

  __device__ __forceinline__ void add(Slot<Real> slot, Real log_likelihood) {
    if (slot.is_task) task = -log_likelihood;
    if (slot.is_own) own = log_likelihood;
    if (!slot.is_task) penalty += slot.mix * log_likelihood;
  }

  __device__ __forceinline__ void record(const SufficiencyBatch& batch, const Losses& out,
                                         int64_t row, RowIds ids, LossSums& sums) const {
    const Real weight = row_weight<Real>(batch, row), factor = ids.bad ? NAN : weight;
    const Real head_loss = ids.kept ? own * head_loss_factor<Real>(batch, ids.own) : 0;
    sums.add({penalty * factor, head_loss * factor, task * factor, ids.kept || ids.bad ? weight : 0,
              ids.labelled || ids.bad ? weight : 0});
    if (batch.reduction != Reduction::kNone) return;
    write_if_wanted(out.penalty, row, penalty * factor);
    write_if_wanted(out.head_loss, row, head_loss * factor);
    write_if_wanted(out.task_loss, row, task * factor);
  }
};

// The result is valid in thread 0.
__device__ __forceinline__ LossSums block_sum(LossSums own) {
  __shared__ LossSums warp_sums[kRowThreads / kWarp];
  own = {warp_sum(own.penalty), warp_sum(own.head_loss), warp_sum(own.task_loss),
         warp_sum(own.kept), warp_sum(own.labelled)};
  if (lane_id() == 0) warp_sums[threadIdx.x / kWarp] = own;
  __syncthreads();  // Every warp's sums are written before the first thread reads them.
  for (int warp = 1; threadIdx.x == 0 && warp < kRowThreads / kWarp; ++warp)
    own.add(warp_sums[warp]);
  return own;
}

template <typename Real>
__device__ __forceinline__ void add_blocks(const SufficiencyBatch& batch, const Outputs& out,
                                           int blocks) {
  LossSums sums{};
#pragma unroll 2
  for (int block = threadIdx.x; block < blocks; block += kRowThreads)
    sums.add(out.block_sums[block]);
  sums = block_sum(sums);
  if (threadIdx.x == 0) write_reduced<Real>(batch, sums, out.losses, out.saved);
}

template <typename Real>
__device__ __forceinline__ void end_block(const SufficiencyBatch& batch, const Outputs& out,
                                          LossSums sums) {
  sums = block_sum(sums);
  if (threadIdx.x == 0) out.block_sums[blockIdx.x] = sums;
  if (out.ticket && is_last_block(out.ticket)) add_blocks<Real>(batch, out, gridDim.x);
}

template <typename Real>
__global__ void __launch_bounds__(kRowThreads)
    finish_losses(SufficiencyBatch batch, Outputs out, int blocks) {
  add_blocks<Real>(batch, out, blocks);
}

// Three slots at a time for one logit, and two for several classes.
template <typename L, int kSlots>
__global__ void __launch_bounds__(kRowThreads, sizeof(typename L::Real) == 4 ? 2 : 1)
    team_losses(SufficiencyBatch batch, Outputs out, int lanes) {
  using Real = typename L::Real;
  const int teams = kRowThreads / lanes, member = threadIdx.x % lanes, slots = batch.slots();
  LossSums sums{};
  for (int64_t first = int64_t{blockIdx.x} * teams; first < batch.rows;
       first += gridDim.x * teams) {
    // Teams past the end repeat the last row, to stay in step with their block, and store nothing.
    const bool active = first + threadIdx.x / lanes < batch.rows;
    const int64_t row = lesser(first + threadIdx.x / lanes, batch.rows - 1);
    const auto* features = static_cast<const typename L::Element*>(batch.features.data);
    const RowIds ids = read_ids(batch, row);
    const Team<L> team{features + row * batch.width, lanes, member, ids.label,
                       row_weight<Real>(batch, row)};
    RowLosses<Real> losses{};
    for (int k = 0; k < slots; k += kSlots) {
      Place<Real> places[kSlots];
#pragma unroll
      for (int s = 0; s < kSlots; ++s) {
        places[s] =
            place_of<Real>(batch, out, row, ids, lesser(k + s, slots - 1), active && k + s < slots);
      }
      Real found[kSlots];
      team.likelihoods(batch, places, slots - k, found);
#pragma unroll
      for (int s = 0; s < kSlots; ++s) {
        if (places[s].counts) losses.add(slot_of<Real>(batch, ids, k + s), found[s]);
      }
    }
    if (active && member == 0) losses.record(batch, out.losses, row, ids, sums);
  }
  end_block<Real>(batch, out, sums);
}

// A warp takes a few rows of the tile, and each of its lanes a head.
template <typename T>
__global__ void __launch_bounds__(kRowThreads, 1)
    tiled_losses(SufficiencyBatch batch, Outputs out) {
  using Real = RealOf<T>;
  LossSums sums{};
  for (int64_t first = int64_t{blockIdx.x} * kTile; first < batch.rows;
       first += gridDim.x * kTile) {
    const auto row_at = [&](int r) { return lesser(first + tile_row(r), batch.rows - 1); };
    const auto feature = [&](int r, int64_t column) {
      return widen(static_cast<const T*>(batch.features.data)[row_at(r) * batch.width + column]);
    };
    RowIds ids[kWarpRows];
    RowLosses<Real> losses[kWarpRows] = {};
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) ids[r] = read_ids(batch, row_at(r));
    for (int32_t first_head = 0; first_head < batch.slots(); first_head += kTile) {
      const int32_t k = lesser(first_head + lane_id(), batch.slots() - 1);
      Real z[kWarpRows];
#pragma unroll
      for (Real& logit : z) logit = *batch.bias_of<Real>(batch.parameters, k);
      tile_product<Along::kWidth>(batch, first_head, feature, z);
#pragma unroll
      for (int r = 0; r < kWarpRows; ++r) {
        const bool exists = first + tile_row(r) < batch.rows && k == first_head + lane_id();
        const Place<Real> place = place_of<Real>(batch, out, row_at(r), ids[r], k, exists);
        const auto [log_likelihood, residual] = binary_likelihood(z[r], ids[r].label != 0);
        const Real weight = row_weight<Real>(batch, row_at(r));
        write_if_wanted(place.residuals, 0, place.counts ? residual * weight : 0);
        write_if_wanted(place.logits, 0, z[r]);
        if (place.counts) losses[r].add(slot_of<Real>(batch, ids[r], k), log_likelihood);
      }
    }
#pragma unroll
    for (int r = 0; r < kWarpRows; ++r) {
      const RowLosses<Real> whole{warp_sum(losses[r].penalty), warp_sum(losses[r].own),
                                  warp_sum(losses[r].task)};
      if (lane_id() != 0 || first + tile_row(r) >= batch.rows) continue;
      whole.record(batch, out.losses, row_at(r), ids[r], sums);
    }
  }
  end_block<Real>(batch, out, sums);
}

}  // namespace
}  // namespace cuda

template <>
bool Backend<Cuda>::sufficiency(const Context& context, const SufficiencyBatch& batch,
                                const Losses& losses, const Saved& saved) {
  using namespace cuda;
  const Stream stream(context);
  with_layout(batch, nullptr, [&](auto layout) {
    using L = decltype(layout);
    // Every lane of a team repeats the softmax, which favours smaller teams.
    const int lanes = team_size(batch.rows, batch.width / L::kCount / (batch.classes > 1 ? 2 : 1));
    const int blocks = blocks_for(batch.rows, tiles_pay(batch) ? kTile : kRowThreads / lanes);
    LossSums* block_sums = stream.scratch<LossSums>(blocks + 1);
    auto* ticket = reinterpret_cast<unsigned long long*>(block_sums + blocks);
    const Outputs out{losses, saved, block_sums, blocks <= kMaxTicketBlocks ? ticket : nullptr};
    if (tiles_pay(batch)) {
      stream.launch(tiled_losses<typename L::Element>, blocks, kRowThreads, batch, out);
    } else {
      stream.launch(batch.classes == 1 ? team_losses<L, 3> : team_losses<L, 2>, blocks, kRowThreads,
                    batch, out, lanes);
    }
    if (!out.ticket)
      stream.launch(finish_losses<typename L::Real>, 1, kRowThreads, batch, out, blocks);
  });
  return true;
}

}  // namespace fairsel
