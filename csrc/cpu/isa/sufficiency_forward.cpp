// The regularizer's forward pass: logits, log-likelihoods, residuals and both losses for a tile of
// rows, a few slots at a time. Logits lie class by class, so exp and log vectorise across the rows.
#include "common/likelihood.h"
#include "cpu/isa/loops.h"
#include "cpu/isa/multiply.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

// Eight independent sums hide the latency of the multiply-add.
constexpr int kDotRows = 4;

// out[s][r] = rows[r] . weights[s][r]. With kShared, every row uses weights[s][0].
template <bool kShared, typename Real>
FAIRSEL_INLINE void dot_pairs(const Real* const* rows, const Real* const (&weights)[2][kDotRows],
                              int64_t width, Real (&out)[2][kDotRows]) {
  Vector<Real> sums[2][kDotRows] = {};
  const int64_t ahead = (width < 256 ? kTileRows : kDotRows) * width;
  int64_t h = 0;
  for (; h + kLanes<Real> <= width; h += kLanes<Real>) {
#pragma GCC unroll 4
    for (int r = 0; r < kDotRows; ++r) {
      const Vector<Real> x = load(rows[r] + h);
      // The hardware's prefetcher loses track of four short rows read side by side.
      __builtin_prefetch(rows[r] + h + ahead);
      sums[0][r] += x * load(weights[0][kShared ? 0 : r] + h);
      sums[1][r] += x * load(weights[1][kShared ? 0 : r] + h);
    }
  }
  sum_lanes_of_four(sums[0], out[0]);
  sum_lanes_of_four(sums[1], out[1]);
  for (; h < width; ++h) {
    for (int r = 0; r < kDotRows; ++r) {
      out[0][r] += rows[r][h] * weights[0][r][h];
      out[1][r] += rows[r][h] * weights[1][r][h];
    }
  }
}

// A short last tile repeats its first row, which is computed and dropped.
template <typename Real>
struct Tile {
  const Real* features[kTileRows];
  const Real* columns;  // The same as [width][kTileRows] where products pay, or else null.
  // The ids lie field by field, so that loops over the rows vectorise.
  int32_t labels[kTileRows], own[kTileRows], other[kTileRows], kept[kTileRows];

  FAIRSEL_INLINE RowIds ids(int r) const { return {RowState::kKept, labels[r], own[r], other[r]}; }
};

// Fills logits[2][classes][kTileRows] for two slots.
template <bool kExact, bool kBinary, typename Real>
void pair_logits(const SufficiencyBatch& batch, const Tile<Real>& tile, const int32_t (&slots)[2],
                 Real* logits) {
  const auto* weight = static_cast<const Real*>(batch.weight);
  const auto* bias = static_cast<const Real*>(batch.bias);
  const int64_t classes = kBinary ? 1 : batch.classes, width = batch.width;
  for (int first = 0; first < kTileRows; first += kDotRows) {
    for (int64_t c = 0; c < classes; ++c) {
      const Real* weights[2][kDotRows];
      Real biases[2][kDotRows], dots[2][kDotRows];
      for (int r = 0; r < kDotRows; ++r) {
        RowIds ids = tile.ids(first + r);
        const int64_t heads[2] = {kExact ? slots[0] : ids.own, kExact ? slots[1] : ids.other};
        for (int s = 0; s < 2; ++s) {
          weights[s][r] = weight + (heads[s] * classes + c) * width;
          biases[s][r] = bias[heads[s] * classes + c];
        }
      }
      dot_pairs<kExact>(tile.features + first, weights, width, dots);
      for (int s = 0; s < 2; ++s) {
        for (int r = 0; r < kDotRows; ++r) {
          logits[(s * classes + c) * kTileRows + first + r] = dots[s][r] + biases[s][r];
        }
      }
    }
  }
}

// Fills logits[heads][classes][kTileRows] for a range of heads. See Note [Products].
template <typename Real>
void head_logits(const SufficiencyBatch& batch, const Tile<Real>& tile, RowRange heads,
                 Real* logits) {
  const int64_t width = batch.width, first = heads.begin * batch.classes;
  const int64_t outputs = heads.end * batch.classes - first;
  for (int64_t i = 0; i < outputs; ++i) {
    const Real bias = static_cast<const Real*>(batch.bias)[first + i];
    for (int r = 0; r < kTileRows; ++r) logits[i * kTileRows + r] = bias;
  }
  const Real* weight = static_cast<const Real*>(batch.weight) + first * width;
  multiply_add<Real>(
      {outputs, width, kTileRows, weight, width, 1, tile.columns, kTileRows, logits, kTileRows});
}

// The sampled form's two slots, picked from the logits of every head.
template <typename Real>
void picked_logits(const SufficiencyBatch& batch, const Tile<Real>& tile, Real* logits) {
  const int64_t size = batch.classes * kTileRows;
  Real *own = logits, *other = own + size, *found = other + size;
  for (int32_t head = 0; head < batch.num_groups; ++head) {
    head_logits(batch, tile, {head, head + 1}, found);
    for (int64_t at = 0; at < size; at += kTileRows) {
#pragma omp simd
      for (int r = 0; r < kTileRows; ++r) {
        if (tile.own[r] == head) own[at + r] = found[at + r];
        if (tile.other[r] == head) other[at + r] = found[at + r];
      }
    }
  }
}

// Turns values[classes][kTileRows] from logits into residuals.
template <typename Real>
void likelihoods(const int32_t* __restrict labels, int64_t classes, Real* __restrict values,
                 Real* __restrict log_likelihoods) {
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

// The template's flags repeat what the batch says, so that the loops fold.
template <bool kExact, bool kBinary, typename Real>
void forward_tile(const SufficiencyBatch& batch, const SufficiencyLosses& out,
                  const Tile<Real>& tile, int64_t first, int count, Real* logits, LossSums& sums) {
  const int64_t classes = kBinary ? 1 : batch.classes;
  const int32_t slots = kExact ? batch.num_groups : 2;
  Real penalties[kTileRows] = {}, head_losses[kTileRows] = {};
  const int32_t step = kExact && tile.columns ? greater<int64_t>(kBlockOutputs / classes, 1) : 2;
  for (int32_t begin = 0; begin < slots; begin += step) {
    const int32_t end = lesser(begin + step, slots);
    if (!tile.columns) {
      pair_logits<kExact, kBinary>(batch, tile, {begin, end - 1}, logits);
    } else if (kExact) {
      head_logits(batch, tile, {begin, end}, logits);
    } else {
      picked_logits(batch, tile, logits);
    }
    for (int32_t k = begin; k < end; ++k) {
      Real* values = logits + (k - begin) * classes * kTileRows;
      Real log_likelihoods[kTileRows];
      likelihoods(tile.labels, classes, values, log_likelihoods);
#pragma omp simd
      for (int r = 0; r < kTileRows; ++r) {
        const Real mix = kExact ? exact_mix<Real>(batch, tile.own[r], k)
                                : sampled_mix<Real>(tile.own[r], tile.other[r], k);
        const bool is_own = k == (kExact ? tile.own[r] : 0);
        penalties[r] += tile.kept[r] ? mix * log_likelihoods[r] : 0;
        head_losses[r] += is_own ? log_likelihoods[r] : 0;
      }
      if (!out.residuals) continue;
      Real* residuals = static_cast<Real*>(out.residuals) + (first * slots + k) * classes;
      for (int64_t c = 0; c < classes; ++c, values += kTileRows) {
#pragma omp simd
        for (int r = 0; r < kTileRows; ++r) values[r] = tile.kept[r] ? values[r] : 0;
#pragma GCC unroll 8
        for (int r = 0; r < count; ++r) residuals[r * classes * slots + c] = values[r];
      }
    }
  }
  for (int r = 0; r < kTileRows; ++r) head_losses[r] *= head_loss_factor<Real>(batch, tile.ids(r));
  double penalty = 0, head_loss = 0;
  int32_t kept = 0;
#pragma omp simd reduction(+ : penalty, head_loss, kept)
  for (int r = 0; r < kTileRows; ++r) {
    head_losses[r] = tile.kept[r] ? head_losses[r] : 0;
    penalty += penalties[r];
    head_loss += head_losses[r];
    kept += tile.kept[r];
  }
  sums.add({penalty, head_loss, kept});
  if (batch.reduction == Reduction::kNone) {
    memcpy(static_cast<Real*>(out.penalty) + first, penalties, count * sizeof(Real));
    memcpy(static_cast<Real*>(out.head_loss) + first, head_losses, count * sizeof(Real));
  }
}

template <typename T>
bool forward_rows(const T* features, SufficiencyBatch batch, const SufficiencyLosses& out,
                  RowRange rows, void* workspace, LossSums& sums) {
  using Real = RealOf<T>;
  Real* widened = static_cast<Real*>(workspace);
  Real *columns = widened + kTileRows * batch.width, *logits = columns + kTileRows * batch.width;
  const bool binary = batch.classes == 1;
  const auto run_tile =
      batch.exact() ? (binary ? forward_tile<true, true, Real> : forward_tile<true, false, Real>)
                    : (binary ? forward_tile<false, true, Real> : forward_tile<false, false, Real>);
  for (int64_t first = rows.begin; first < rows.end; first += kTileRows) {
    const int count = lesser<int64_t>(kTileRows, rows.end - first);
    const Real* reals = as_reals(features + first * batch.width, count * batch.width, widened);
    Tile<Real> tile;
    for (int r = 0; r < kTileRows; ++r) {
      const int row = r < count ? r : 0;
      tile.features[r] = reals + row * batch.width;
      RowIds ids = read_ids(batch, first + row);
      tile.labels[r] = ids.label;
      tile.own[r] = ids.own;
      tile.other[r] = ids.other;
      tile.kept[r] = ids.kept() && r < count;
      if (ids.state == RowState::kBad) return false;
    }
    tile.columns = products_pay(batch, batch.slots()) ? columns : nullptr;
    if (tile.columns) transpose(tile.features, batch.width, columns);
    run_tile(batch, out, tile, first, count, logits, sums);
  }
  return true;
}

bool forward(const SufficiencyBatch& batch, const SufficiencyLosses& out, RowRange rows,
             void* workspace, LossSums& sums) {
  return visit_floats(batch.features, [&](const auto* features) {
    return forward_rows(features, batch, out, rows, workspace, sums);
  });
}

}  // namespace

void add_sufficiency_forward_loops(Loops& loops) { loops.sufficiency.forward = forward; }

}  // namespace fairsel::cpu::FAIRSEL_ISA
