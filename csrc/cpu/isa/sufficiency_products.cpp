// The regularizer's gradients as matrix products, for rows that meet many outputs. See Note
// [Products].
#include <math.h>

#include "cpu/isa/loops.h"
#include "cpu/isa/multiply.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

// The derivatives in a row's logits, for one block of outputs.
template <typename Real>
FAIRSEL_INLINE void logit_gradients(const SufficiencyBatch& batch,
                                    const SufficiencyGradients& gradients, Upstream<Real> upstream,
                                    int64_t row, RowIds ids, RowRange outputs,
                                    Real* __restrict out) {
  const int64_t classes = batch.classes, size = outputs.end - outputs.begin;
  if (const int64_t c = outputs.begin - batch.group_outputs(); c >= 0) {
    for (int64_t i = 0; i < size; ++i) {
      out[i] = logit_gradient(batch, gradients, upstream, row, ids, batch.group_slots(), c + i);
    }
    return;
  }
  const Real* residuals =
      static_cast<const Real*>(gradients.saved.residuals) + row * batch.slots() * classes;
  if (ids.kept && batch.exact() && classes == 1) {
    const Real* probs = static_cast<const Real*>(batch.group_probs) + outputs.begin;
    const Real own = upstream.of(batch, slot_of<Real>(batch, ids, ids.own));
    const int32_t own_at = ids.own - outputs.begin;
#pragma omp simd
    for (int32_t i = 0; i < int32_t(size); ++i) {
      const Real other = -upstream.penalty * probs[i];
      out[i] = (i == own_at ? own : other) * residuals[outputs.begin + i];
    }
    return;
  }
  memset(out, 0, size * sizeof(Real));
  const RowRange slots = batch.exact()
                             ? RowRange{outputs.begin / classes, ceil_div(outputs.end, classes)}
                             : RowRange{0, 2};
  for (int32_t k = slots.begin; ids.kept && k < slots.end; ++k) {
    const Slot<Real> slot = slot_of<Real>(batch, ids, k);
    const Real factor = upstream.of(batch, slot);
    const int64_t first = slot.head * classes, end = lesser(first + classes, outputs.end);
    for (int64_t output = greater(first, outputs.begin); output < end; ++output) {
      out[output - outputs.begin] += factor * residuals[k * classes + output - first];
    }
  }
}

template <typename Real>
void feature_gradient(const SufficiencyBatch& given, const SufficiencyGradients& gradients,
                      RowRange rows, void* workspace) {
  const SufficiencyBatch batch = given;  // A copy, which no store can change.
  const Array to{gradients.features, batch.features.dtype};
  const int64_t width = batch.width;
  Real* factors = static_cast<Real*>(workspace) + kTileRows * width;
  for (int64_t first = rows.begin; first < rows.end; first += kTileRows) {
    const int count = lesser<int64_t>(kTileRows, rows.end - first);
    Real* sums = holds<Real>(to) ? static_cast<Real*>(gradients.features) + first * width
                                 : static_cast<Real*>(workspace);
    RowIds ids[kTileRows];
    Upstream<Real> upstream[kTileRows];
    for (int r = 0; r < count; ++r) {
      ids[r] = read_ids(batch, first + r);
      upstream[r] = upstream_of<Real>(batch, gradients, Target::kFeatures, first + r);
    }
    bool started = false;
    for (int64_t block = 0; block < output_blocks(batch); ++block) {
      const RowRange outputs = output_block(batch, block);
      const int size = outputs.end - outputs.begin;
      int32_t used[kBlockOutputs] = {};
      for (int r = 0; r < count; ++r) {
        Real* own = factors + r * kBlockOutputs;
        logit_gradients(batch, gradients, upstream[r], first + r, ids[r], outputs, own);
#pragma omp simd
        for (int i = 0; i < size; ++i) used[i] |= own[i] != 0;
      }
      for (int begin = 0, end = 0; begin < size; begin = ++end) {
        while (end < size && used[end]) ++end;
        if (end == begin) continue;
        const Real* weight = batch.weight_of<Real>(batch.parameters, outputs.begin + begin);
        multiply<Real>({count, end - begin, width, factors + begin, kBlockOutputs, 1, weight, width,
                        sums, width, started});
        started = true;
      }
    }
    for (int r = 0; r < count; ++r) {
      if (started && (ids[r].kept || (batch.classifies() && !ids[r].bad))) continue;
      for (int64_t h = 0; h < width; ++h) sums[r * width + h] = ids[r].bad ? NAN : 0;
    }
    if (!holds<Real>(to)) narrow_into(sums, count * width, to, first * width);
  }
}

template <typename Real>
void head_gradient(SufficiencyBatch batch, SufficiencyGradients gradients, RowRange rows,
                   RowRange outputs, void* workspace, Parameters sums) {
  const int64_t width = batch.width, size = outputs.end - outputs.begin;
  const bool of_classifier = outputs.begin >= batch.group_outputs();
  Real* inputs = static_cast<Real*>(workspace);
  Real* factors = inputs + kTileRows * width;
  Real* bias_sums = batch.bias_of<Real>(sums, outputs.begin);
  for (int64_t row = rows.begin; row < rows.end;) {
    int count = 0;  // Only rows that count enter the product, as the others' features may be NaN.
    for (; count < kTileRows && row < rows.end; ++row) {
      const RowIds ids = read_ids(batch, row);
      if (of_classifier ? ids.bad : !ids.kept) continue;
      Real *input = inputs + count * width, *row_factors = factors + count * kBlockOutputs;
      const Real* reals = as_reals(batch.features, row * width, width, input);
      if (reals != input) memcpy(input, reals, width * sizeof(Real));
      const auto upstream = upstream_of<Real>(batch, gradients, Target::kHeads, row);
      logit_gradients(batch, gradients, upstream, row, ids, outputs, row_factors);
      for (int64_t i = 0; i < size; ++i) bias_sums[i] += row_factors[i];
      ++count;
    }
    multiply<Real>({size, count, width, factors, 1, kBlockOutputs, inputs, width,
                    batch.weight_of<Real>(sums, outputs.begin), width, true});
  }
}

template <typename Real>
void add(SufficiencyLoops& loops) {
  loops.feature_gradient_by_products = feature_gradient<Real>;
  loops.head_gradient_by_products = head_gradient<Real>;
}

}  // namespace

void add_sufficiency_product_loops(Loops& loops) {
  add<float>(loops.sufficiency_float);
  add<double>(loops.sufficiency_double);
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
