// The regularizer's gradients, from the residuals that the forward pass stored.
#include <math.h>

#include "cpu/isa/loops.h"
#include "cpu/isa/vector.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

template <typename Real>
struct Term {
  Real factor;
  const Real* row;
};

constexpr int kMaxTerms = 4;

// A gradient this large will have left the cache before the next layer reads it.
constexpr int64_t kStreamingBytes = 8 << 20;

enum class Write { kAdd, kStore, kStream };

// Writes the sum of factor * row over the terms.
template <int kTerms, Write kWrite, typename Real>
FAIRSEL_INLINE void combine(const Term<Real>* all_terms, int64_t width, Real* __restrict out) {
  constexpr bool kAdd = kWrite == Write::kAdd;
  Term<Real> terms[kTerms];
  for (int t = 0; t < kTerms; ++t) terms[t] = all_terms[t];
  int64_t h = 0;
#pragma GCC unroll 2
  for (; h + kLanes<Real> <= width; h += kLanes<Real>) {
    Vector<Real> sum = kAdd ? load(out + h) : Vector<Real>{};
    for (int t = 0; t < kTerms; ++t) sum += terms[t].factor * load(terms[t].row + h);
    kWrite == Write::kStream ? stream(sum, out + h) : store(sum, out + h);
    if (kWrite == Write::kStore) __builtin_prefetch(reinterpret_cast<char*>(out + h) + 2048, 1);
  }
  for (; h < width; ++h) {
    Real sum = kAdd ? out[h] : 0;
    for (int t = 0; t < kTerms; ++t) sum += terms[t].factor * terms[t].row[h];
    out[h] = sum;
  }
}

template <Write kWrite, typename Real>
FAIRSEL_INLINE void combine_any(const Term<Real>* terms, int count, int64_t width, Real* out) {
  if (count == 2) return combine<2, kWrite>(terms, width, out);
  if (count == 4) return combine<4, kWrite>(terms, width, out);
  if (count == 3) return combine<3, kWrite>(terms, width, out);
  if (count == 1) return combine<1, kWrite>(terms, width, out);
}

// kPairClasses is the number of classes where there are two slots of one or two classes, so that
// the loops over them unroll; otherwise it is 0. Zero terms are not skipped: the branch would be
// mispredicted.
template <int kPairClasses, typename Real>
FAIRSEL_INLINE void feature_gradient_row(const SufficiencyBatch& batch,
                                         const SufficiencyGradients& gradients, int64_t row,
                                         bool streaming, Real* out) {
  const int64_t width = batch.width;
  const int64_t classes = kPairClasses ? kPairClasses : batch.classes;
  const int32_t slots = kPairClasses ? 2 : batch.slots();
  RowIds ids = read_ids(batch, row);
  if (!ids.kept()) {
    for (int64_t h = 0; h < width; ++h) out[h] = ids.state == RowState::kBad ? NAN : 0;
    return;
  }
  auto upstream = row_upstream<Real>(batch, gradients, Target::kFeatures, ids, row);
  const auto* weight = static_cast<const Real*>(batch.weight);
  const auto* residual = static_cast<const Real*>(gradients.residuals) + row * slots * classes;
  Term<Real> terms[kMaxTerms];
  int count = 0;
  bool started = false;
  const auto flush = [&]() __attribute__((always_inline)) {
    if (started) {
      combine_any<Write::kAdd>(terms, count, width, out);
    } else if (kPairClasses && streaming) {
      combine_any<Write::kStream>(terms, count, width, out);
    } else {
      combine_any<Write::kStore>(terms, count, width, out);
    }
    started = true;
    count = 0;
  };
  for (int32_t k = 0; k < slots; ++k) {
    Slot<Real> slot = slot_of<Real>(batch, ids, k);
    for (int64_t c = 0; c < classes; ++c) {
      terms[count++] = {upstream.of(slot) * *residual++,
                        weight + (slot.head * classes + c) * width};
      if (!kPairClasses && count == kMaxTerms) flush();
    }
  }
  flush();
}

template <int kPairClasses, typename T>
void feature_gradient_rows(const T*, SufficiencyBatch batch, SufficiencyGradients gradients,
                           RowRange rows, void* workspace) {
  const int64_t row_bytes = batch.width * sizeof(T);
  const bool streaming =
      batch.rows * row_bytes >= kStreamingBytes &&
      (reinterpret_cast<uintptr_t>(gradients.features) | row_bytes) % kVectorBytes == 0;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    T* out = static_cast<T*>(gradients.features) + row * batch.width;
    if constexpr (__is_same(T, RealOf<T>)) {
      feature_gradient_row<kPairClasses>(batch, gradients, row, streaming, out);
    } else {
      feature_gradient_row<kPairClasses>(batch, gradients, row, false,
                                         static_cast<float*>(workspace));
      narrow_all(static_cast<float*>(workspace), batch.width, out);
    }
  }
  if (streaming) end_streaming();
}

template <typename T, typename Real = RealOf<T>>
void head_gradient_rows(const T* features, const SufficiencyBatch batch,
                        const SufficiencyGradients gradients, RowRange rows, void* workspace,
                        void* weight, void* bias) {
  const int64_t width = batch.width, classes = batch.classes, slots = batch.slots();
  const bool own_only = !penalty_reaches(gradients, Target::kHeads);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    RowIds ids = read_ids(batch, row);
    if (!ids.kept()) continue;
    auto upstream = row_upstream<Real>(batch, gradients, Target::kHeads, ids, row);
    const Real* x = as_reals(features + row * width, width, static_cast<Real*>(workspace));
    const auto* residuals = static_cast<const Real*>(gradients.residuals) + row * slots * classes;
    const int32_t first = own_only && batch.exact() ? ids.own : 0;
    for (int32_t k = first; k < (own_only ? first + 1 : slots); ++k) {
      Slot<Real> slot = slot_of<Real>(batch, ids, k);
      for (int64_t c = 0; c < classes; ++c) {
        const Term<Real> term{upstream.of(slot) * residuals[k * classes + c], x};
        const int64_t output = slot.head * classes + c;
        combine<1, Write::kAdd>(&term, width, static_cast<Real*>(weight) + output * width);
        static_cast<Real*>(bias)[output] += term.factor;
      }
    }
  }
}

void feature_gradient(const SufficiencyBatch& batch, const SufficiencyGradients& gradients,
                      RowRange rows, void* workspace) {
  visit_floats(batch.features, [&](const auto* features) {
    switch (batch.slots() == 2 ? batch.classes : 0) {
      case 1:
        return feature_gradient_rows<1>(features, batch, gradients, rows, workspace);
      case 2:
        return feature_gradient_rows<2>(features, batch, gradients, rows, workspace);
      default:
        return feature_gradient_rows<0>(features, batch, gradients, rows, workspace);
    }
  });
}

void head_gradient(const SufficiencyBatch& batch, const SufficiencyGradients& gradients,
                   RowRange rows, void* workspace, void* weight, void* bias) {
  visit_floats(batch.features, [&](const auto* features) {
    head_gradient_rows(features, batch, gradients, rows, workspace, weight, bias);
  });
}

}  // namespace

void add_sufficiency_backward_loops(Loops& loops) {
  loops.sufficiency.feature_gradient = feature_gradient;
  loops.sufficiency.head_gradient = head_gradient;
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
