// The arguments of the sufficiency regularizer, and the weight of each head in a row's losses.
//
// Note [Slots]
// A row meets several heads, one in each slot. The sampled form has two slots: the row's own head
// and the drawn one. The exact form has a slot for every head. A classifier, if there is one, is
// one more head after the groups', in a last slot. With l_k the log-likelihood in slot k,
//
//   penalty = sum_k mix_k l_k     head loss = -l_own / P(own group)     task loss = -l_last
//
// The forward pass stores the residuals dl_k / dlogit, times the row's weight, and every gradient
// is linear in those. So the features' gradient is written without reading the features again.
// An output is one class of one head: number head * classes + class.
#pragma once

#include "common/scalars.h"

namespace fairsel {

// In the order of REDUCTIONS in fairsel_fast/ops/sufficiency_batch.py.
enum class Reduction { kMean, kSum, kNone };

// Every void pointer here is to RealOf<the features' type>, unless it says otherwise.
struct Parameters {
  void* weight;             // [num_groups, classes, width]
  void* bias;               // [num_groups, classes]
  void* classifier_weight;  // [classes, width], or null.
  void* classifier_bias;    // [classes]
};

struct SufficiencyBatch {
  int64_t rows;
  int64_t width;
  int64_t num_groups;
  int64_t classes;  // 1 is one logit for a binary label.
  Array features;   // [rows, width]
  Parameters parameters;
  const int64_t* labels;        // [rows]
  const int64_t* groups;        // [rows]
  const int64_t* other_groups;  // [rows], or null for the exact form.
  const void* group_probs;      // [num_groups], or null to leave the head loss unweighted.
  const void* row_weights;      // [rows], or null.
  int64_t ignore_index;
  Reduction reduction;

  FAIRSEL_INLINE bool exact() const { return other_groups == nullptr; }
  FAIRSEL_INLINE bool classifies() const { return parameters.classifier_weight != nullptr; }
  FAIRSEL_INLINE bool is_class(int64_t id) const {
    return in_range(id, greater<int64_t>(classes, 2));
  }
  FAIRSEL_INLINE int32_t group_slots() const { return exact() ? num_groups : 2; }
  FAIRSEL_INLINE int32_t slots() const { return group_slots() + classifies(); }
  FAIRSEL_INLINE int64_t group_outputs() const { return num_groups * classes; }
  FAIRSEL_INLINE int64_t outputs() const { return (num_groups + classifies()) * classes; }

  // An output's row of weights and its bias, among the parameters or their gradients.
  template <typename Real>
  FAIRSEL_INLINE Real* weight_of(const Parameters& among, int64_t output) const {
    const int64_t past = output - group_outputs();
    return past < 0 ? static_cast<Real*>(among.weight) + output * width
                    : static_cast<Real*>(among.classifier_weight) + past * width;
  }
  template <typename Real>
  FAIRSEL_INLINE Real* bias_of(const Parameters& among, int64_t output) const {
    const int64_t past = output - group_outputs();
    return past < 0 ? static_cast<Real*>(among.bias) + output
                    : static_cast<Real*>(among.classifier_bias) + past;
  }
};

// The losses or their upstream gradients: [rows] under Reduction::kNone, or else one number each.
// A null one is not wanted, or not given.
struct Losses {
  void* penalty;
  void* head_loss;
  void* task_loss;
  void* logits;  // [rows, classes], of the classifier.
  void* total;   // task loss + lam * penalty + head loss. Never under Reduction::kNone.
  double lam;
};

// What the forward pass leaves for the backward one.
struct Saved {
  void* scales;     // What the reduction multiplied the groups' sums by, and then the task's.
  void* residuals;  // [rows, slots, classes], or null. Zero where a row does not count.
};

struct SufficiencyGradients {
  Losses upstream;
  Saved saved;
  bool separate;   // The penalty reaches only the features, and the head loss only the heads.
  void* features;  // Outputs, null if unwanted. This one has the features' own type.
  Parameters parameters;  // All are wanted if `weight` is.
};

// An id that does not count is 0, so it is safe to index with.
struct RowIds {
  bool bad;
  bool kept;      // It counts in the penalty and the head loss,
  bool labelled;  // and in the task loss.
  int32_t label;
  int32_t own;
  int32_t other;
};

template <typename Real>
FAIRSEL_INLINE Real row_weight(const SufficiencyBatch& batch, int64_t row) {
  return batch.row_weights ? static_cast<const Real*>(batch.row_weights)[row] : 1;
}

FAIRSEL_INLINE RowIds read_ids(const SufficiencyBatch& batch, int64_t row) {
  const int64_t own = batch.groups[row], label = batch.labels[row];
  const int64_t other = batch.exact() ? 0 : batch.other_groups[row];
  const bool label_fits = batch.is_class(label);
  const bool groups_fit = in_range(own, batch.num_groups) && in_range(other, batch.num_groups);
  if (label_fits & groups_fit & (own != batch.ignore_index)) {
    return {false, true, batch.classifies(), int32_t(label), int32_t(own), int32_t(other)};
  }
  const bool ignored = own == batch.ignore_index;
  if (ignored && !batch.classifies()) return {false, false, false, 0, 0, 0};
  if (label_fits & ignored) return {false, false, true, int32_t(label), 0, 0};
  // A label that is a class gets here only with a bad group, so a class is never ignored.
  return {!(label == batch.ignore_index && (groups_fit | ignored)), false, false, 0, 0, 0};
}

template <typename Real>
struct Slot {
  int32_t head;
  bool is_own;
  bool is_task;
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
  if (slot == batch.group_slots()) return {int32_t(batch.num_groups), false, true, 0};
  if (batch.exact()) return {slot, slot == ids.own, false, exact_mix<Real>(batch, ids.own, slot)};
  return {slot == 0 ? ids.own : ids.other, slot == 0, false,
          sampled_mix<Real>(ids.own, ids.other, slot)};
}

// Whether a slot's log-likelihood enters a loss. One that does not may be NaN and do no harm.
template <typename Real>
FAIRSEL_INLINE bool counts(const SufficiencyBatch& batch, RowIds ids, Slot<Real> slot) {
  if (slot.is_task) return ids.labelled;
  return ids.kept && (!batch.exact() || slot.is_own || slot.mix != 0);
}

// The factor that turns the own head's log-likelihood into the row's head loss.
template <typename Real>
FAIRSEL_INLINE Real head_loss_factor(const SufficiencyBatch& batch, int32_t own) {
  return batch.group_probs ? -1 / static_cast<const Real*>(batch.group_probs)[own] : Real{-1};
}

struct LossSums {
  double penalty;
  double head_loss;
  double task_loss;
  double kept;  // These two are sums of the rows' weights.
  double labelled;

  FAIRSEL_INLINE void add(const LossSums& other) {
    penalty += other.penalty;
    head_loss += other.head_loss;
    task_loss += other.task_loss;
    kept += other.kept;
    labelled += other.labelled;
  }
};

template <typename Real>
FAIRSEL_INLINE void write_if_wanted(void* to, int64_t at, Real value) {
  if (to) static_cast<Real*>(to)[at] = value;
}

// A mean is over the rows that count, and is 0 where there are none.
template <typename Real>
FAIRSEL_INLINE void write_reduced(const SufficiencyBatch& batch, LossSums sums, const Losses& out,
                                  const Saved& saved) {
  const bool mean = batch.reduction == Reduction::kMean;
  const double scale = mean && sums.kept != 0 ? 1 / sums.kept : 1;
  const double task_scale = mean && sums.labelled != 0 ? 1 / sums.labelled : 1;
  write_if_wanted<Real>(saved.scales, 0, scale);
  if (batch.classifies()) write_if_wanted<Real>(saved.scales, 1, task_scale);
  if (batch.reduction == Reduction::kNone) return;
  const double penalty = sums.penalty * scale, head_loss = sums.head_loss * scale;
  const double task_loss = sums.task_loss * task_scale;
  write_if_wanted<Real>(out.penalty, 0, penalty);
  write_if_wanted<Real>(out.head_loss, 0, head_loss);
  write_if_wanted<Real>(out.task_loss, 0, task_loss);
  write_if_wanted<Real>(out.total, 0, task_loss + out.lam * penalty + head_loss);
}

enum class Target { kFeatures, kHeads };

FAIRSEL_INLINE bool penalty_reaches(const SufficiencyGradients& gradients, Target target) {
  return (gradients.upstream.penalty || gradients.upstream.total) &&
         !(gradients.separate && target == Target::kHeads);
}

// The upstream gradient of a row's losses, as far as it reaches a target.
template <typename Real>
struct Upstream {
  Real penalty;
  Real head_loss;
  Real task_loss;

  // The derivative in a slot's log-likelihood.
  FAIRSEL_INLINE Real of(const SufficiencyBatch& batch, Slot<Real> slot) const {
    if (slot.is_task) return -task_loss;
    // The test keeps an unused head loss from giving 0 * infinity where P(group) is 0.
    const bool fits_head = slot.is_own && head_loss != 0;
    return penalty * slot.mix +
           (fits_head ? head_loss * head_loss_factor<Real>(batch, slot.head) : 0);
  }
};

template <typename Real>
FAIRSEL_INLINE Real read_if_given(const void* from, int64_t at) {
  return from ? static_cast<const Real*>(from)[at] : 0;
}

template <typename Real>
FAIRSEL_INLINE Upstream<Real> upstream_of(const SufficiencyBatch& batch,
                                          const SufficiencyGradients& gradients, Target target,
                                          int64_t row) {
  const Losses& given = gradients.upstream;
  const int64_t at = batch.reduction == Reduction::kNone ? row : 0;
  const Real* scales = static_cast<const Real*>(gradients.saved.scales);
  const Real total = read_if_given<Real>(given.total, 0);
  Upstream<Real> upstream{0, 0, 0};
  if (penalty_reaches(gradients, target)) {
    upstream.penalty =
        scales[0] * (read_if_given<Real>(given.penalty, at) + Real(given.lam) * total);
  }
  if (!(gradients.separate && target == Target::kFeatures)) {
    upstream.head_loss = scales[0] * (read_if_given<Real>(given.head_loss, at) + total);
  }
  if (batch.classifies()) {
    upstream.task_loss = scales[1] * (read_if_given<Real>(given.task_loss, at) + total);
  }
  return upstream;
}

// The derivative of everything in one logit of a row: class `c` of slot number `k`.
template <typename Real>
FAIRSEL_INLINE Real logit_gradient(const SufficiencyBatch& batch,
                                   const SufficiencyGradients& gradients, Upstream<Real> upstream,
                                   int64_t row, RowIds ids, int32_t k, int64_t c) {
  const Slot<Real> slot = slot_of<Real>(batch, ids, k);
  const Real* residuals = static_cast<const Real*>(gradients.saved.residuals);
  const Real direct =
      slot.is_task ? read_if_given<Real>(gradients.upstream.logits, row * batch.classes + c) : 0;
  if (!counts(batch, ids, slot)) return direct;
  return direct +
         upstream.of(batch, slot) * residuals[(row * batch.slots() + k) * batch.classes + c];
}

}  // namespace fairsel
