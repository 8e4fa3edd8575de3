// The regularizer's gradients row by row, from the residuals that the forward pass stored.
#include <math.h>

#include "cpu/isa/sufficiency_tile.h"
#include "cpu/isa/vector.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

// One output's part in a gradient: the derivative in its logit, and its weights or their gradient.
template <typename Real>
struct Term {
  Real factor;
  Real* row;
};

constexpr int kMaxTerms = 4;

// A gradient this large will have left the cache before the next layer reads it.
constexpr int64_t kStreamingBytes = 8 << 20;

enum class Write { kAdd, kStore, kStream };

// Writes the sum of factor * row over the terms.
template <Write kWrite, int kTerms, typename Real>
FAIRSEL_INLINE void combine(const Term<Real> (&terms)[kTerms], int64_t width, Real* out) {
  const auto sum = [&](int64_t h, auto read) __attribute__((always_inline)) {
    Vector<Real> total = terms[0].factor * read(terms[0].row + h);
    for (int t = 1; t < kTerms; ++t) total += terms[t].factor * read(terms[t].row + h);
    return kWrite == Write::kAdd ? total + read(out + h) : total;
  };
  int64_t h = 0;
  for (; h + kLanes<Real> <= width; h += kLanes<Real>) {
    const Vector<Real> total = sum(h, [](const Real* from) { return load(from); });
    kWrite == Write::kStream ? stream(total, out + h) : store(total, out + h);
    if (kWrite == Write::kStore) __builtin_prefetch(reinterpret_cast<char*>(out + h) + 2048, 1);
  }
  if (h == width) return;
  const auto read_rest = [&](const Real* from) { return load_first(from, width - h); };
  store_first(sum(h, read_rest), out + h, width - h);
}

// The same into whole vectors of bfloat16.
template <int kTerms>
FAIRSEL_INLINE void combine(const Term<float> (&terms)[kTerms], int64_t width, BFloat16* out) {
  for (int64_t h = 0; h < width; h += kLanes<float>) {
    Vector<float> total = terms[0].factor * load(terms[0].row + h);
    for (int t = 1; t < kTerms; ++t) total += terms[t].factor * load(terms[t].row + h);
    store(total, out + h);
    __builtin_prefetch(out + h + 1024, 1);
  }
}

// Adds factor * x to each term's row.
template <int kTerms, typename Real>
FAIRSEL_INLINE void spread(const Term<Real> (&terms)[kTerms], int64_t width, const Real* x) {
  int64_t h = 0;
  for (; h + kLanes<Real> <= width; h += kLanes<Real>) {
    const Vector<Real> values = load(x + h);
    __builtin_prefetch(reinterpret_cast<const char*>(x + h) + 4096);
    for (const auto& [factor, row] : terms) store(load(row + h) + factor * values, row + h);
  }
  if (h == width) return;
  const Vector<Real> values = load_first(x + h, width - h);
  for (const auto& [factor, row] : terms) {
    store_first(load_first(row + h, width - h) + factor * values, row + h, width - h);
  }
}

// The features' gradient, and room to sum one row of it if its type has 16 bits.
template <typename Real>
struct Destination {
  Array array;
  int64_t width;
  Real* spare;

  FAIRSEL_INLINE Real* begin_row(int64_t row) const {
    return holds<Real>(array) ? static_cast<Real*>(const_cast<void*>(array.data)) + row * width
                              : spare;
  }
  FAIRSEL_INLINE void end_row(int64_t row) const {
    if (!holds<Real>(array)) narrow_into(spare, width, array, row * width);
  }
};

// Any row's gradient, a few terms at a time.
template <typename Real>
__attribute__((noinline)) void any_feature_gradient(const SufficiencyBatch& batch,
                                                    const SufficiencyGradients& gradients,
                                                    int64_t row, Destination<Real> to) {
  const auto upstream = upstream_of<Real>(batch, gradients, Target::kFeatures, row);
  Real* out = to.begin_row(row);
  const RowIds ids = read_ids(batch, row);
  for (int64_t h = 0; h < batch.width; ++h) out[h] = ids.bad ? NAN : 0;
  Term<Real> terms[kMaxTerms];
  int count = 0;
  for (int32_t k = ids.kept ? 0 : batch.group_slots(); k < batch.slots(); ++k) {
    const Slot<Real> slot = slot_of<Real>(batch, ids, k);
    if (!slot.is_task && !counts(batch, ids, slot)) continue;
    for (int64_t c = 0; c < batch.classes; ++c) {
      terms[count++] = {logit_gradient(batch, gradients, upstream, row, ids, k, c),
                        batch.weight_of<Real>(batch.parameters, slot.head * batch.classes + c)};
      if (count < kMaxTerms) continue;
      combine<Write::kAdd>(terms, batch.width, out);
      count = 0;
    }
  }
  for (int t = 0; t < count; ++t) combine<Write::kAdd, 1, Real>({terms[t]}, batch.width, out);
  to.end_row(row);
}

// The usual batches have two slots of one or two classes and perhaps a classifier, so a kept row's
// terms fit one unrolled sum. Zero terms are not skipped: the branch would be mispredicted.
template <int kSlots, int kClasses, typename Real>
void usual_feature_gradient(SufficiencyBatch batch, SufficiencyGradients gradients, RowRange rows,
                            Destination<Real> to) {
  const int64_t width = batch.width, row_bytes = width * sizeof(Real);
  const bool streaming =
      holds<Real>(to.array) && batch.rows * row_bytes >= kStreamingBytes &&
      (reinterpret_cast<uintptr_t>(to.array.data) | row_bytes) % kVectorBytes == 0;
  const bool narrows = is_whole_bfloat16(to.array, width);
  const auto upstream = upstream_of<Real>(batch, gradients, Target::kFeatures, rows.begin);
  Real* const weight = static_cast<Real*>(batch.parameters.weight);
  Real* const classifier = static_cast<Real*>(batch.parameters.classifier_weight);
  constexpr int kTerms = kSlots * kClasses;
  const Real* residuals = static_cast<const Real*>(gradients.saved.residuals);
  TileIds tile;
  for (int64_t first = rows.begin; first < rows.end; first += kTileRows) {
    tile.read(batch, first, rows.end);
    Real mixes[2][kTileRows];
    int32_t heads[2][kTileRows];
    for (int k = 0; k < 2; ++k) {
      for (int r = 0; r < kTileRows; ++r) {
        heads[k][r] = batch.exact() ? k : k ? tile.other[r] : tile.own[r];
        mixes[k][r] =
            upstream.penalty * (batch.exact() ? exact_mix<Real>(batch, tile.own[r], k)
                                              : sampled_mix<Real>(tile.own[r], tile.other[r], k));
      }
    }
    for (int64_t r = 0, row = first; r < tile.count; ++r, ++row) {
      if (!tile.kept[r]) {
        any_feature_gradient(batch, gradients, row, to);
        continue;
      }
      Term<Real> terms[kTerms];
#pragma GCC unroll 6
      for (int t = 0; t < kTerms; ++t) {
        const int k = t / kClasses, c = t % kClasses;
        const Real residual = residuals[row * kTerms + t];
        if (k == 2) {
          const Real direct = read_if_given<Real>(gradients.upstream.logits, row * kClasses + c);
          terms[t] = {direct - upstream.task_loss * residual, classifier + c * width};
        } else {
          terms[t] = {mixes[k][r] * residual, weight + (heads[k][r] * kClasses + c) * width};
        }
      }
      if constexpr (__is_same(Real, float)) {
        if (narrows) {
          combine(terms, width, static_cast<BFloat16*>(gradients.features) + row * width);
          continue;
        }
      }
      Real* out = to.begin_row(row);
      streaming ? combine<Write::kStream>(terms, width, out)
                : combine<Write::kStore>(terms, width, out);
      to.end_row(row);
    }
  }
  if (streaming) end_streaming();
}

// In the exact form, a head of probability 0 must be passed over.
template <typename Real>
bool is_usual(const SufficiencyBatch& batch, Upstream<Real> upstream) {
  const Real* probs = static_cast<const Real*>(batch.group_probs);
  return batch.group_slots() == 2 && batch.classes <= 2 && batch.reduction != Reduction::kNone &&
         upstream.head_loss == 0 && !(batch.exact() && probs[0] * probs[1] == 0);
}

template <typename Real>
void feature_gradient(const SufficiencyBatch& batch, const SufficiencyGradients& gradients,
                      RowRange rows, void* workspace) {
  const Destination<Real> to{
      {gradients.features, batch.features.dtype}, batch.width, static_cast<Real*>(workspace)};
  if (!is_usual(batch, upstream_of<Real>(batch, gradients, Target::kFeatures, rows.begin))) {
    for (int64_t row = rows.begin; row < rows.end; ++row)
      any_feature_gradient(batch, gradients, row, to);
    return;
  }
  const auto run_usual = batch.classifies()
                             ? (batch.classes == 1 ? usual_feature_gradient<3, 1, Real>
                                                   : usual_feature_gradient<3, 2, Real>)
                             : (batch.classes == 1 ? usual_feature_gradient<2, 1, Real>
                                                   : usual_feature_gradient<2, 2, Real>);
  run_usual(batch, gradients, rows, to);
}

template <typename Real>
__attribute__((noinline)) void any_head_gradient(const SufficiencyBatch& batch,
                                                 const SufficiencyGradients& gradients, int64_t row,
                                                 const Real* x, const Parameters& sums) {
  const RowIds ids = read_ids(batch, row);
  const auto upstream = upstream_of<Real>(batch, gradients, Target::kHeads, row);
  const auto add_slot = [&](int32_t k) {
    const Slot<Real> slot = slot_of<Real>(batch, ids, k);
    if (!slot.is_task && !counts(batch, ids, slot)) return;
    for (int64_t c = 0; c < batch.classes; ++c) {
      const int64_t output = slot.head * batch.classes + c;
      const Real factor = logit_gradient(batch, gradients, upstream, row, ids, k, c);
      spread<1, Real>({{factor, batch.weight_of<Real>(sums, output)}}, batch.width, x);
      *batch.bias_of<Real>(sums, output) += factor;
    }
  };
  if (penalty_reaches(gradients, Target::kHeads)) {
    for (int32_t k = 0; k < batch.group_slots(); ++k) add_slot(k);
  } else {
    add_slot(batch.exact() ? ids.own : 0);
  }
  if (batch.classifies() && !ids.bad) add_slot(batch.group_slots());
}

// With one logit, a kept row usually reaches its own head and any classifier, in one pass.
template <bool kClassifies, typename Real>
FAIRSEL_INLINE void usual_head_gradient(const SufficiencyBatch& batch,
                                        const SufficiencyGradients& gradients, const TileIds& tile,
                                        const Real* x, Parameters sums) {
  const int64_t width = batch.width, slots = batch.slots();
  const auto upstream = upstream_of<Real>(batch, gradients, Target::kHeads, tile.first);
  const Real* residuals = static_cast<const Real*>(gradients.saved.residuals) + tile.first * slots;
  Real own[kTileRows], task[kTileRows], task_sum = 0;
  for (int r = 0; r < tile.count; ++r, residuals += slots) {
    own[r] = upstream.of(batch, {tile.own[r], true, false, 0}) *
             residuals[batch.exact() ? tile.own[r] : 0];
    task[r] = read_if_given<Real>(gradients.upstream.logits, tile.first + r) -
              upstream.task_loss * residuals[slots - 1];
  }
  for (int r = 0; r < tile.count; ++r, x += width) {
    if (!tile.kept[r]) {
      any_head_gradient(batch, gradients, tile.first + r, x, sums);
      continue;
    }
    const Term<Real> term{own[r], static_cast<Real*>(sums.weight) + tile.own[r] * width};
    static_cast<Real*>(sums.bias)[tile.own[r]] += own[r];
    task_sum += task[r];
    kClassifies
        ? spread<2, Real>({term, {task[r], static_cast<Real*>(sums.classifier_weight)}}, width, x)
        : spread<1, Real>({term}, width, x);
  }
  if (kClassifies) *static_cast<Real*>(sums.classifier_bias) += task_sum;
}

template <typename Real>
void head_gradient(SufficiencyBatch batch, SufficiencyGradients gradients, RowRange rows,
                   void* workspace, Parameters sums) {
  const bool usual = batch.classes == 1 && batch.reduction != Reduction::kNone &&
                     !penalty_reaches(gradients, Target::kHeads);
  TileIds tile;
  for (int64_t first = rows.begin; first < rows.end; first += kTileRows) {
    tile.read(batch, first, rows.end);
    const Real* x = as_reals(batch.features, first * batch.width, tile.count * batch.width,
                             static_cast<Real*>(workspace));
    if (usual) {
      batch.classifies() ? usual_head_gradient<true>(batch, gradients, tile, x, sums)
                         : usual_head_gradient<false>(batch, gradients, tile, x, sums);
      continue;
    }
    for (int r = 0; r < tile.count; ++r)
      any_head_gradient(batch, gradients, first + r, x + r * batch.width, sums);
  }
}

template <typename Real>
void add(SufficiencyLoops& loops) {
  loops.feature_gradient = feature_gradient<Real>;
  loops.head_gradient = head_gradient<Real>;
}

}  // namespace

void add_sufficiency_backward_loops(Loops& loops) {
  add<float>(loops.sufficiency_float);
  add<double>(loops.sufficiency_double);
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
