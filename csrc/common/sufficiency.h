// The arguments of the sufficiency regularizer, and the weight of each head in a row's losses.
//
// Note [Slots]
// A row meets several heads, one in each slot. The sampled form has two slots: the row's own head
// and the drawn one. The exact form has a slot for every head. With l_k the log-likelihood in slot
// k,
//
//   penalty = sum_k mix_k l_k         head loss = -l_own / P(own group)
//
// The forward pass stores the residuals dl_k / dlogit, from which both gradients are linear. So the
// features are read once, and their gradient is written once without reading them again.
#pragma once

#include "common/scalars.h"

namespace fairsel {

// In the order of REDUCTIONS in fairsel_fast/ops/sufficiency_batch.py.
enum class Reduction { kMean, kSum, kNone };

// Every void pointer here is to RealOf<the features' type>, unless it says otherwise.
struct SufficiencyBatch {
  int64_t rows;
  int64_t width;
  int64_t num_groups;
  int64_t classes;              // 1 is one logit for a binary label.
  Array features;               // [rows, width]
  const void* weight;           // [num_groups, classes, width]
  const void* bias;             // [num_groups, classes]
  const int64_t* labels;        // [rows]
  const int64_t* groups;        // [rows]
  const int64_t* other_groups;  // [rows], or null for the exact form.
  const void* group_probs;      // [num_groups], or null to leave the head loss unweighted.
  int64_t ignore_index;
  Reduction reduction;

  FAIRSEL_INLINE bool exact() const { return other_groups == nullptr; }
  FAIRSEL_INLINE int64_t slots() const { return exact() ? num_groups : 2; }
};

struct SufficiencyLosses {
  void* penalty;    // [rows] under Reduction::kNone, or else one number.
  void* head_loss;  // Likewise.
  void* scale;      // One number: what the reduction multiplied the sums by.
  void* residuals;  // [rows, slots, classes], or null. Zero for rows that are not kept.
};

struct SufficiencyGradients {
  const void* penalty;    // The upstream gradient, shaped as the loss; or null.
  const void* head_loss;  // Likewise.
  const void* scale;
  const void* residuals;
  bool routed;     // The penalty reaches only the features, and the head loss only the heads.
  void* features;  // Outputs, null if unwanted. This one has the features' own type.
  void* weight;
  void* bias;  // Wanted whenever `weight` is.
};

enum class RowState { kKept, kIgnored, kBad };

// The ids of a row that is not kept are all 0, so they are safe to index with.
struct RowIds {
  RowState state;
  int32_t label;
  int32_t own;
  int32_t other;

  FAIRSEL_INLINE bool kept() const { return state == RowState::kKept; }
};

FAIRSEL_INLINE RowIds read_ids(const SufficiencyBatch& batch, int64_t row) {
  const int64_t own = batch.groups[row], label = batch.labels[row];
  const int64_t other = batch.exact() ? 0 : batch.other_groups[row];
  if (own == batch.ignore_index) return {RowState::kIgnored, 0, 0, 0};
  const bool own_fits = in_range(own, batch.num_groups);
  const bool other_fits = in_range(other, batch.num_groups);
  const bool label_fits = in_range(label, greater<int64_t>(batch.classes, 2));
  if (!(own_fits & other_fits & label_fits)) return {RowState::kBad, 0, 0, 0};
  return {RowState::kKept, static_cast<int32_t>(label), static_cast<int32_t>(own),
          static_cast<int32_t>(other)};
}

template <typename Real>
struct Slot {
  int32_t head;
  bool is_own;
  Real mix;
};

template <typename Real>
FAIRSEL_INLINE Real exact_mix(const SufficiencyBatch& batch, int32_t own, int32_t slot) {
  return (slot == own ? 1 : 0) - static_cast<const Real*>(batch.group_probs)[slot];
}

// A row that drew its own group has a penalty and a gradient of exactly 0.
template <typename Real>
FAIRSEL_INLINE Real sampled_mix(int32_t own, int32_t other, int32_t slot) {
  return (own != other) * (1 - 2 * slot);
}

template <typename Real>
FAIRSEL_INLINE Slot<Real> slot_of(const SufficiencyBatch& batch, RowIds ids, int32_t slot) {
  if (batch.exact()) return {slot, slot == ids.own, exact_mix<Real>(batch, ids.own, slot)};
  return {slot == 0 ? ids.own : ids.other, slot == 0, sampled_mix<Real>(ids.own, ids.other, slot)};
}

// The factor that turns the own head's log-likelihood into the row's head loss.
template <typename Real>
FAIRSEL_INLINE Real head_loss_factor(const SufficiencyBatch& batch, RowIds ids) {
  return batch.group_probs ? -1 / static_cast<const Real*>(batch.group_probs)[ids.own] : Real{-1};
}

struct LossSums {
  double penalty;
  double head_loss;
  int64_t kept;

  FAIRSEL_INLINE void add(const LossSums& other) {
    penalty += other.penalty;
    head_loss += other.head_loss;
    kept += other.kept;
  }
};

// The mean is over the kept rows, and is 0 where there are none.
template <typename Real>
FAIRSEL_INLINE void write_reduced(LossSums sums, Reduction reduction,
                                  const SufficiencyLosses& out) {
  const double scale = reduction == Reduction::kMean ? 1.0 / greater<int64_t>(sums.kept, 1) : 1.0;
  *static_cast<Real*>(out.scale) = scale;
  if (reduction == Reduction::kNone) return;
  *static_cast<Real*>(out.penalty) = sums.penalty * scale;
  *static_cast<Real*>(out.head_loss) = sums.head_loss * scale;
}

enum class Target { kFeatures, kHeads };

// The upstream gradient of one kept row, as far as it reaches a target.
template <typename Real>
struct RowUpstream {
  Real penalty;
  Real own;

  // The derivative in a slot's log-likelihood.
  FAIRSEL_INLINE Real of(Slot<Real> slot) const {
    return penalty * slot.mix + (slot.is_own ? own : 0);
  }
};

FAIRSEL_INLINE bool penalty_reaches(const SufficiencyGradients& gradients, Target target) {
  return gradients.penalty && !(gradients.routed && target == Target::kHeads);
}

template <typename Real>
FAIRSEL_INLINE RowUpstream<Real> row_upstream(const SufficiencyBatch& batch,
                                              const SufficiencyGradients& gradients, Target target,
                                              RowIds ids, int64_t row) {
  const int64_t at = batch.reduction == Reduction::kNone ? row : 0;
  const Real scale = *static_cast<const Real*>(gradients.scale);
  RowUpstream<Real> upstream{0, 0};
  if (penalty_reaches(gradients, target)) {
    upstream.penalty = scale * static_cast<const Real*>(gradients.penalty)[at];
  }
  if (gradients.head_loss && !(gradients.routed && target == Target::kFeatures)) {
    // The test keeps an unused head loss from giving 0 * infinity where P(group) is 0.
    const Real head_loss = scale * static_cast<const Real*>(gradients.head_loss)[at];
    upstream.own = head_loss == 0 ? 0 : head_loss * head_loss_factor<Real>(batch, ids);
  }
  return upstream;
}

}  // namespace fairsel
