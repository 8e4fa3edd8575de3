// The regularizer's usual eager call: checks, allocations, draws and kernels, in one call from
// Python for each pass. Whatever is unusual or wrong returns None, and the op then deals with it.
#pragma once

#include <cmath>
#include <vector>

#include "common/backend.h"
#include "tensors.h"

namespace fairsel {

// The fields of Settings in fairsel_fast/ops/sufficiency_eager.py.
using EagerSettings = std::tuple<int64_t, int, bool, double, bool, int64_t>;

class EagerCall {
 public:
  // `tensors` has the tensors of a SufficiencyBatch, in order.
  EagerCall(const py::tuple& torch, const py::tuple& tensors, const EagerSettings& settings,
            bool draws = false)
      : read_(torch), tensors_(tensors), draws_(draws) {
    int reduction;
    std::tie(batch_.ignore_index, reduction, separate_, lam_, estimates_, max_residuals_) =
        settings;
    batch_.reduction = static_cast<Reduction>(reduction);
    const TensorView features = read_.view(tensors[0], 2), weight = read_.view(tensors[1], 3);
    if (!read_.usable) return;
    on_host_ = features.on_host();
    batch_.features = {features.data, *features.dtype()};
    real_ = batch_.features.dtype == Dtype::kFloat64 ? Dtype::kFloat64 : Dtype::kFloat32;
    const int64_t rows = batch_.rows = features.shape[0], width = batch_.width = features.shape[1];
    const int64_t groups = batch_.num_groups = weight.shape[0];
    const int64_t classes = batch_.classes = weight.shape[1];
    batch_.parameters = {read_.data(tensors[1], real_, {groups, classes, width}),
                         read_.data(tensors[2], real_, {groups, classes}),
                         read_.data(tensors[7], real_, {classes, width}),
                         read_.data(tensors[8], real_, {classes})};
    batch_.labels = read_.data<int64_t>(tensors[3], Dtype::kInt64, {rows});
    batch_.groups = read_.data<int64_t>(tensors[4], Dtype::kInt64, {rows});
    batch_.other_groups = read_.data<int64_t>(tensors[5], Dtype::kInt64, {rows});
    batch_.group_probs = read_.data(tensors[6], real_, {groups});
    batch_.row_weights = read_.data(tensors[9], real_, {rows});
    const bool sampled = draws_ || batch_.other_groups;
    slots_ = (sampled ? 2 : groups) + batch_.classifies();
    const bool keeps_all = sampled || groups <= 2 || slots_ * classes <= width ||
                           rows * groups * classes <= max_residuals_;
    read_.usable &= keeps_all && rows > 0 && width > 0 && groups * classes > 0 &&
                    groups * classes <= 1 << 30 && features.dtype() != Dtype::kInt64 &&
                    batch_.parameters.bias && batch_.labels && batch_.groups &&
                    batch_.classifies() == (batch_.parameters.classifier_bias != nullptr) &&
                    (batch_.group_probs || estimates_ || batch_.other_groups);
  }

  // What backward needs, the other groups, and then the fields of Losses that this call has.
  // `counts` gives the groups' frequencies, and takes the batch's rows if `counting`.
  template <typename Kernels>
  py::object forward(const Context& context, py::handle uniforms, py::handle counts,
                     bool counting) {
    const int64_t rows = batch_.rows, groups = batch_.num_groups;
    GroupDraw draw{rows,    groups,  real_ == Dtype::kFloat64, nullptr, nullptr, nullptr, nullptr,
                   nullptr, nullptr, batch_.ignore_index};
    draw.counts = read_.data<int64_t>(counts, Dtype::kInt64, {groups});
    draw.uniforms = read_.data(uniforms, real_, {rows});
    if (!read_.usable || !draw.counts == estimates_) return py::none();
    const auto is_negative = [](int64_t count) { return count < 0; };
    if (on_host_ && estimates_ && std::any_of(draw.counts, draw.counts + groups, is_negative))
      return py::none();
    if (on_host_ && !(draw.is_double ? weights_fit<double>() : weights_fit<float>()))
      return py::none();

    const py::object new_empty = tensors_[1].attr("new_empty");
    const int count = batch_.classifies() ? 5 : 1 + separate_;
    const py::tuple outputs(2 + count);
    outputs[0] = new_empty(kept_size());
    outputs[1] = draws_ ? read_.empty_like(tensors_[4]) : py::object(tensors_[5]);
    outputs[2] = new_empty(py::tuple());
    for (int at = 1; at < count; ++at) {
      outputs[2 + at] = at != 3              ? read_.empty_like(outputs[2])
                        : batch_.classes > 1 ? new_empty(py::make_tuple(rows, batch_.classes))
                                             : new_empty(rows);
    }
    const Saved saved = read_kept(outputs[0]);
    batch_.other_groups = read_.data<int64_t>(outputs[1], Dtype::kInt64, {rows});
    const Losses losses = read_losses(outputs, 2);
    if (!read_.usable) return py::none();
    counting &= estimates_;
    draw.groups = counting ? batch_.groups : nullptr;
    draw.labels = batch_.is_class(batch_.ignore_index) ? nullptr : batch_.labels;
    draw.probs = const_cast<void*>(batch_.group_probs);
    draw.drawn = const_cast<int64_t*>(batch_.other_groups);
    const std::vector<int64_t> before(draw.counts,
                                      draw.counts + (counting && on_host_ ? groups : 0));
    bool valid;
    {
      const py::gil_scoped_release others_may_run;
      if (draws_ || estimates_) Kernels::draw_groups(context, draw);
      valid = Kernels::sufficiency(context, batch_, losses, saved);
    }
    // That is what a row of an impossible group gives.
    if (on_host_ && losses.head_loss) {
      valid &= draw.is_double ? std::isfinite(*static_cast<double*>(losses.head_loss))
                              : std::isfinite(*static_cast<float*>(losses.head_loss));
    }
    if (valid) return outputs;
    std::copy(before.begin(), before.end(), draw.counts);  // A refused batch leaves no trace.
    return py::none();
  }

  // The gradients of the features and of each parameter, or None for one that `needs` or the given
  // losses leave out. See reached() in fairsel_fast/ops/sufficiency.py.
  template <typename Kernels>
  py::object backward(const Context& context, py::handle kept, const py::tuple& upstream,
                      const py::tuple& needs) {
    if (!read_.usable) return py::none();
    const Losses given = read_losses(upstream, 0);
    SufficiencyGradients gradients{given, read_kept(kept), separate_, nullptr, {}};
    if (!read_.usable) return py::none();
    const bool task = given.task_loss || given.logits || given.total;
    const bool heads = given.total || (separate_ ? given.head_loss : given.penalty);
    const bool reached[] = {given.penalty || task, heads, heads, task, task};
    const size_t count = needs.size();
    const auto wanted = [&](size_t at) { return reached[at] && needs[at].ptr() == Py_True; };
    bool parameters = false;
    for (size_t at = 1; at < count; ++at) parameters |= wanted(at);

    constexpr int kFields[] = {0, 1, 2, 7, 8}, kDimensions[] = {2, 3, 2, 2, 1};
    py::object made[5];
    void* data[5] = {};
    const py::tuple found(count);
    for (size_t at = 0; at < count; ++at) {
      if (at == 0 ? wanted(0) : parameters) {
        made[at] = read_.empty_like(tensors_[kFields[at]]);
        data[at] = read_.view(made[at], kDimensions[at]).data;
      }
      found[at] = wanted(at) ? made[at] : py::none();
    }
    if (!read_.usable) return py::none();
    gradients.features = data[0];
    gradients.parameters = {data[1], data[2], data[3], data[4]};
    {
      const py::gil_scoped_release others_may_run;
      Kernels::sufficiency_backward(context, batch_, gradients);
    }
    return found;
  }

 private:
  TensorReader read_;
  const py::tuple& tensors_;
  SufficiencyBatch batch_{};
  Dtype real_{};
  bool draws_, on_host_ = false, separate_, estimates_;
  double lam_;
  int64_t slots_ = 0, max_residuals_;

  int64_t real_size() const { return real_ == Dtype::kFloat64 ? 8 : 4; }
  int64_t probs_size() const { return estimates_ ? batch_.num_groups : 0; }
  int64_t kept_size() const { return probs_size() + 2 + batch_.rows * slots_ * batch_.classes; }

  // One tensor holds any estimated frequencies, the scales and the residuals.
  Saved read_kept(py::handle kept) {
    char* at = read_.data<char>(kept, real_, {kept_size()});
    if (!read_.usable) return {};
    if (estimates_) batch_.group_probs = at;
    at += probs_size() * real_size();
    return {at, at + 2 * real_size()};
  }

  Losses read_losses(const py::tuple& tensors, size_t first) {
    const auto read = [&](size_t at, std::initializer_list<int64_t> shape) {
      return first + at < tensors.size() ? read_.data(tensors[first + at], real_, shape) : nullptr;
    };
    void* logits =
        batch_.classes > 1 ? read(3, {batch_.rows, batch_.classes}) : read(3, {batch_.rows});
    return {read(0, {}), read(1, {}), read(2, {}), logits, read(4, {}), lam_};
  }

  // As check_weights() in fairsel_fast/ops/sufficiency_batch.py, with less slack.
  template <typename Real>
  bool weights_fit() const {
    const auto total = [](const void* weights, int64_t count) {
      double sum = 0;
      for (const Real* at = static_cast<const Real*>(weights); count--; ++at)
        sum += *at < 0 ? NAN : *at;
      return sum;
    };
    return (!batch_.row_weights || std::isfinite(total(batch_.row_weights, batch_.rows))) &&
           (!batch_.group_probs ||
            std::abs(total(batch_.group_probs, batch_.num_groups) - 1) < 0.01);
  }
};

}  // namespace fairsel
