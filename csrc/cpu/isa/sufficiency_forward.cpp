// The regularizer's forward pass: logits, log-likelihoods, residuals and losses for a tile of rows,
// a few slots at a time. Logits lie class by class, so exp and log vectorise across the rows.
#include "common/likelihood.h"
#include "cpu/isa/sufficiency_tile.h"
#include "cpu/isa/vector.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

// A short last tile repeats its first row, which is computed and dropped.
template <typename Real>
struct Tile : TileIds {
  const void* features[kTileRows];  // Reals, or bfloat16 that is read as it is.
  bool is_bfloat16;
  Real weights[kTileRows];
};

// Fills logits[kSlots][classes][kTileRows], from slot `first_slot` on. Past the last slot, that
// repeats. With kSampled, each row has weights of its own in the first two.
template <int kSlots, bool kSampled, typename Real, typename T = Real>
void slot_logits(const SufficiencyBatch& batch, const Tile<Real>& tile, int32_t first_slot,
                 Real* __restrict logits) {
  // With two or three slots, enough independent sums to hide the latency of the multiply-add.
  constexpr int kSize = kLanes<Real>, kRows = kSize < 4 ? kSize : 4;
  const int64_t classes = batch.classes, width = batch.width;
  const int64_t ahead = (width < 256 ? kTileRows : kRows) * width;
  for (int64_t c = 0; c < classes; ++c) {
    const Real *shared_weights[kSlots], *shared_biases[kSlots];
    for (int s = 0; s < kSlots; ++s) {
      const int64_t head =
          kSampled ? (s < 2 ? 0 : batch.num_groups) : lesser(first_slot + s, batch.slots() - 1);
      shared_weights[s] = batch.weight_of<Real>(batch.parameters, head * classes + c);
      shared_biases[s] = batch.bias_of<Real>(batch.parameters, head * classes + c);
    }
    for (int lane_0 = 0; lane_0 < kTileRows; lane_0 += kSize) {
      Vector<Real> folded[kSlots][kSize / kRows];
      for (int part = 0; part < kSize / kRows; ++part) {
        const int first = lane_0 + part * kRows;
        const Real* weights[kSlots][kRows];
        Vector<Real> sums[kSlots][kRows];
#pragma GCC unroll 12
        for (int i = 0; i < kSlots * kRows; ++i) {
          const int s = i / kRows, r = i % kRows;
          const int64_t head = kSampled && s < 2 ? (s ? tile.other : tile.own)[first + r] : 0;
          weights[s][r] = shared_weights[s] + head * (classes * width);
          sums[s][r] = Vector<Real>{shared_biases[s][head * classes]};
        }
        const auto add = [&](int64_t h, auto read) __attribute__((always_inline)) {
#pragma GCC unroll 4
          for (int r = 0; r < kRows; ++r) {
            const T* at = static_cast<const T*>(tile.features[first + r]) + h;
            const Vector<Real> x = read(at);
            // The hardware's prefetcher loses track of four short rows read side by side.
            if (kSampled || first_slot == 0) __builtin_prefetch(at + ahead);
#pragma GCC unroll 3
            for (int s = 0; s < kSlots; ++s) sums[s][r] += x * read(weights[s][r] + h);
          }
        };
        int64_t h = 0;
        for (; h + kSize <= width; h += kSize) add(h, [](const auto* from) { return load(from); });
        if constexpr (__is_same(T, Real)) {
          if (h < width) add(h, [&](const Real* from) { return load_first(from, width - h); });
        }
#pragma GCC unroll 3
        for (int s = 0; s < kSlots; ++s) folded[s][part] = fold<Real, 1, kRows>(sums[s]);
      }
      for (int s = 0; s < kSlots; ++s) {
        store(fold<Real, kRows, kSize / kRows>(folded[s]),
              logits + (s * classes + c) * kTileRows + lane_0);
      }
    }
  }
}

// Turns values[classes][kTileRows] from logits into residuals.
template <typename Real>
FAIRSEL_INLINE void likelihoods(const int32_t* __restrict labels, int64_t classes,
                                Real* __restrict values, Real* __restrict log_likelihoods) {
  if (classes == 1) {
#pragma omp simd
    for (int r = 0; r < kTileRows; ++r) {
      auto [log_likelihood, residual] = binary_likelihood(values[r], labels[r] != 0);
      log_likelihoods[r] = log_likelihood;
      values[r] = residual;
    }
    return;
  }
  Real top[kTileRows], total[kTileRows] = {};
  memcpy(top, values, sizeof(top));
  for (int64_t c = 1; c < classes; ++c) {
#pragma omp simd
    for (int r = 0; r < kTileRows; ++r) top[r] = greater(top[r], values[c * kTileRows + r]);
  }
  for (int r = 0; r < kTileRows; ++r) {
    log_likelihoods[r] = values[int64_t{labels[r]} * kTileRows + r] - top[r];
  }
  for (Real* row = values; row < values + classes * kTileRows; row += kTileRows) {
#pragma omp simd
    for (int r = 0; r < kTileRows; ++r) {
      row[r] = exp_nonpositive(row[r] - top[r]);
      total[r] += row[r];
    }
  }
#pragma omp simd
  for (int r = 0; r < kTileRows; ++r) log_likelihoods[r] -= log_from_one(total[r]);
  for (int32_t c = 0; c < classes; ++c) {
    Real* row = values + int64_t{c} * kTileRows;
#pragma omp simd
    for (int r = 0; r < kTileRows; ++r) row[r] = (labels[r] == c ? 1 : 0) - row[r] / total[r];
  }
}

// out[r * step + i] = values[i][r], for the tile's rows.
template <typename Real>
FAIRSEL_INLINE void store_by_row(const Tile<Real>& tile, const Real* __restrict values,
                                 int64_t size, int64_t step, Real* __restrict out) {
  const auto interleave = [&](int64_t known) __attribute__((always_inline)) {
    for (int r = 0; r < kTileRows; ++r) {
      for (int64_t i = 0; i < known; ++i) out[r * known + i] = values[i * kTileRows + r];
    }
  };
  if (tile.count == kTileRows && size == step) {  // With a known size, this becomes shuffles.
    if (size == 1) return interleave(1);
    if (size == 2) return interleave(2);
    if (size == 3) return interleave(3);
  }
  for (int r = 0; r < tile.count; ++r) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < size; ++i) out[r * step + i] = values[i * kTileRows + r];
  }
}

// The sums of LossSums, kept apart by place in the tile until the end.
struct LaneSums {
  double penalty[kTileRows], head_loss[kTileRows], task_loss[kTileRows];
  double kept[kTileRows], labelled[kTileRows];
};

template <bool kExact, typename Real>
void forward_tile(const SufficiencyBatch& batch, const Losses& out, Real* residuals,
                  const Tile<Real>& tile, Real* logits, LaneSums& sums) {
  const int64_t classes = batch.classes;
  const int32_t slots = batch.slots(), group_slots = batch.group_slots();
  Real penalties[kTileRows] = {}, head_losses[kTileRows] = {}, task_losses[kTileRows] = {};
  for (int32_t begin = 0; begin < slots; begin += kStepSlots) {
    const int32_t end = lesser(begin + kStepSlots, slots);
    auto run = end - begin == 3 ? slot_logits<3, !kExact, Real> : slot_logits<2, !kExact, Real>;
    if constexpr (!kExact && __is_same(Real, float)) {
      if (tile.is_bfloat16)
        run = slots == 3 ? slot_logits<3, true, Real, BFloat16>
                         : slot_logits<2, true, Real, BFloat16>;
    }
    run(batch, tile, begin, logits);
    const int64_t slot_size = classes * kTileRows;
    if (end > group_slots) {
      Real* to = static_cast<Real*>(out.logits) + tile.first * classes;
      store_by_row(tile, logits + (group_slots - begin) * slot_size, classes, classes, to);
    }
    // One straight after another, so that their long chains of arithmetic overlap.
    Real found[kStepSlots][kTileRows];
    for (int s = 0; s < end - begin; ++s)
      likelihoods(tile.labels, classes, logits + s * slot_size, found[s]);
    for (int32_t k = begin; k < end; ++k) {
      Real* values = logits + (k - begin) * slot_size;
      const Real* log_likelihoods = found[k - begin];
      int32_t counted[kTileRows];  // See counts().
      if (k == group_slots) {
        for (int r = 0; r < kTileRows; ++r) task_losses[r] = -log_likelihoods[r];
        memcpy(counted, tile.labelled, sizeof(counted));
      } else {
#pragma omp simd
        for (int r = 0; r < kTileRows; ++r) {
          const Real mix = kExact ? exact_mix<Real>(batch, tile.own[r], k)
                                  : sampled_mix<Real>(tile.own[r], tile.other[r], k);
          const bool is_own = k == (kExact ? tile.own[r] : 0);
          counted[r] = tile.kept[r] & (!kExact | is_own | (mix != 0));
          penalties[r] += counted[r] ? mix * log_likelihoods[r] : 0;
          head_losses[r] += is_own ? log_likelihoods[r] : 0;
        }
      }
      for (Real* row = values; row < values + classes * kTileRows; row += kTileRows) {
#pragma omp simd
        for (int r = 0; r < kTileRows; ++r) row[r] = counted[r] ? row[r] * tile.weights[r] : 0;
      }
    }
    if (!residuals) continue;
    store_by_row(tile, logits, (end - begin) * classes, slots * classes,
                 residuals + (tile.first * slots + begin) * classes);
  }
  for (int r = 0; out.head_loss && r < kTileRows; ++r) {
    head_losses[r] *= head_loss_factor<Real>(batch, tile.own[r]);
  }
#pragma omp simd
  for (int r = 0; r < kTileRows; ++r) {
    const Real weight = tile.weights[r];
    sums.penalty[r] += penalties[r] *= weight;
    sums.head_loss[r] += head_losses[r] = tile.kept[r] ? head_losses[r] * weight : 0;
    sums.task_loss[r] += task_losses[r] = tile.labelled[r] ? task_losses[r] * weight : 0;
    sums.kept[r] += tile.kept[r] ? weight : 0;
    sums.labelled[r] += tile.labelled[r] ? weight : 0;
  }
  for (int r = 0; batch.reduction == Reduction::kNone && r < tile.count; ++r) {
    write_if_wanted(out.penalty, tile.first + r, penalties[r]);
    write_if_wanted(out.head_loss, tile.first + r, head_losses[r]);
    write_if_wanted(out.task_loss, tile.first + r, task_losses[r]);
  }
}

template <typename Real>
bool forward_rows(SufficiencyBatch batch, const Losses& out, void* residuals, RowRange rows,
                  void* workspace, LossSums& sums) {
  Real *widened = static_cast<Real*>(workspace), *logits = widened + kTileRows * batch.width;
  const auto run_tile = batch.exact() ? forward_tile<true, Real> : forward_tile<false, Real>;
  LaneSums lanes{};
  Tile<Real> tile;
  tile.is_bfloat16 = !batch.exact() && is_whole_bfloat16(batch.features, batch.width);
  const int64_t row_bytes = batch.width * (tile.is_bfloat16 ? sizeof(BFloat16) : sizeof(Real));
  for (Real& weight : tile.weights) weight = 1;
  for (int64_t first = rows.begin; first < rows.end; first += kTileRows) {
    tile.read(batch, first, rows.end);
    if (tile.any_bad) return false;
    const void* features = static_cast<const char*>(batch.features.data) + first * row_bytes;
    if (!tile.is_bfloat16)
      features = as_reals(batch.features, first * batch.width, tile.count * batch.width, widened);
    for (int r = 0; r < kTileRows; ++r) {
      tile.features[r] = static_cast<const char*>(features) + (r < tile.count ? r : 0) * row_bytes;
    }
    for (int r = 0; batch.row_weights && r < tile.count; ++r)
      tile.weights[r] = row_weight<Real>(batch, first + r);
    run_tile(batch, out, static_cast<Real*>(residuals), tile, logits, lanes);
  }
  for (int r = 0; r < kTileRows; ++r) {
    sums.add({lanes.penalty[r], lanes.head_loss[r], lanes.task_loss[r], lanes.kept[r],
              lanes.labelled[r]});
  }
  return true;
}

}  // namespace

void add_sufficiency_forward_loops(Loops& loops) {
  loops.sufficiency_float.forward = forward_rows<float>;
  loops.sufficiency_double.forward = forward_rows<double>;
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
