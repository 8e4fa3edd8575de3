// The regularizer's gradients as matrix products, for rows that meet many outputs. See Note
// [Products].
#include <math.h>

#include "cpu/isa/loops.h"
#include "cpu/isa/multiply.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

// The derivatives in a kept row's logits, for a range of outputs.
template <typename Real>
FAIRSEL_INLINE void logit_gradient(const SufficiencyBatch& batch,
                                   const SufficiencyGradients& gradients, Target target, RowIds ids,
                                   int64_t row, RowRange outputs, Real* __restrict out) {
  const int64_t classes = batch.classes;
  const auto upstream = row_upstream<Real>(batch, gradients, target, ids, row);
  const Real* residuals =
      static_cast<const Real*>(gradients.residuals) + row * batch.slots() * classes;
  if (batch.exact() && classes == 1) {
#pragma omp simd
    for (int32_t head = outputs.begin; head < int32_t(outputs.end); ++head) {
      const Slot<Real> slot{head, head == ids.own, exact_mix<Real>(batch, ids.own, head)};
      out[head - outputs.begin] = upstream.of(slot) * residuals[head];
    }
    return;
  }
  memset(out, 0, (outputs.end - outputs.begin) * sizeof(Real));
  const RowRange slots = batch.exact()
                             ? RowRange{outputs.begin / classes, ceil_div(outputs.end, classes)}
                             : RowRange{0, 2};
  for (int32_t k = slots.begin; k < slots.end; ++k) {
    const Slot<Real> slot = slot_of<Real>(batch, ids, k);
    const Real factor = upstream.of(slot);
    const int64_t first = slot.head * classes, end = lesser(first + classes, outputs.end);
    for (int64_t output = greater(first, outputs.begin); output < end; ++output) {
      out[output - outputs.begin] += factor * residuals[k * classes + output - first];
    }
  }
}

template <typename T, typename Real = RealOf<T>>
void feature_gradient_rows(const T*, const SufficiencyBatch batch,
                           const SufficiencyGradients gradients, RowRange rows, void* workspace) {
  const int64_t width = batch.width, outputs = batch.num_groups * batch.classes;
  Real* sums = static_cast<Real*>(workspace);
  Real* factors = sums + kTileRows * width;
  for (int64_t first = rows.begin; first < rows.end; first += kTileRows) {
    const int count = lesser<int64_t>(kTileRows, rows.end - first);
    memset(sums, 0, count * width * sizeof(Real));
    for (int64_t begin = 0; begin < outputs; begin += kBlockOutputs) {
      const int64_t depth = lesser(kBlockOutputs, outputs - begin);
      // A row that is not kept is computed like any other, and then dropped.
      for (int r = 0; r < count; ++r) {
        logit_gradient(batch, gradients, Target::kFeatures, read_ids(batch, first + r), first + r,
                       {begin, begin + depth}, factors + r * kBlockOutputs);
      }
      const Real* weight = static_cast<const Real*>(batch.weight) + begin * width;
      multiply_add<Real>(
          {count, depth, width, factors, kBlockOutputs, 1, weight, width, sums, width});
    }
    for (int r = 0; r < count; ++r) {
      const RowIds ids = read_ids(batch, first + r);
      const Real dropped = ids.state == RowState::kBad ? NAN : 0;
      for (int64_t h = 0; !ids.kept() && h < width; ++h) sums[r * width + h] = dropped;
    }
    T* out = static_cast<T*>(gradients.features) + first * width;
    if constexpr (__is_same(T, Real)) {
      memcpy(out, sums, count * width * sizeof(Real));
    } else {
      narrow_all(sums, count * width, out);
    }
  }
}

template <typename T, typename Real = RealOf<T>>
void head_gradient_rows(const T* features, const SufficiencyBatch batch,
                        const SufficiencyGradients gradients, RowRange rows, RowRange outputs,
                        void* workspace, void* weight, void* bias) {
  const int64_t width = batch.width, size = outputs.end - outputs.begin;
  Real* inputs = static_cast<Real*>(workspace);
  Real* factors = inputs + kTileRows * width;
  Real* weight_sums = static_cast<Real*>(weight) + outputs.begin * width;
  Real* bias_sums = static_cast<Real*>(bias) + outputs.begin;
  for (int64_t row = rows.begin; row < rows.end;) {
    int count = 0;  // Only kept rows enter the product, as the others' features may be NaN.
    for (; count < kTileRows && row < rows.end; ++row) {
      const RowIds ids = read_ids(batch, row);
      if (!ids.kept()) continue;
      Real *input = inputs + count * width, *row_factors = factors + count * kBlockOutputs;
      const Real* reals = as_reals(features + row * width, width, input);
      if (reals != input) memcpy(input, reals, width * sizeof(Real));
      logit_gradient(batch, gradients, Target::kHeads, ids, row, outputs, row_factors);
      for (int64_t i = 0; i < size; ++i) bias_sums[i] += row_factors[i];
      ++count;
    }
    multiply_add<Real>(
        {size, count, width, factors, 1, kBlockOutputs, inputs, width, weight_sums, width});
  }
}

void feature_gradient(const SufficiencyBatch& batch, const SufficiencyGradients& gradients,
                      RowRange rows, void* workspace) {
  visit_floats(batch.features, [&](const auto* features) {
    feature_gradient_rows(features, batch, gradients, rows, workspace);
  });
}

void head_gradient(const SufficiencyBatch& batch, const SufficiencyGradients& gradients,
                   RowRange rows, RowRange outputs, void* workspace, void* weight, void* bias) {
  visit_floats(batch.features, [&](const auto* features) {
    head_gradient_rows(features, batch, gradients, rows, outputs, workspace, weight, bias);
  });
}

}  // namespace

void add_sufficiency_product_loops(Loops& loops) {
  loops.sufficiency.feature_gradient_by_products = feature_gradient;
  loops.sufficiency.head_gradient_by_products = head_gradient;
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
