// The Python module. It takes addresses and sizes, or tensors through DLPack, so it needs no torch
// to build and one binary serves every torch release. Only fairsel_fast/ops/ may call it: it trusts
// its caller.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "common/backend.h"
#include "cpu/best_slices.h"
#include "cpu/dispatch.h"
#include "cpu/tables.h"
#include "sufficiency_eager.h"
#ifdef FAIRSEL_CUDA_VERSION
#include "cuda/probe.h"
#endif

namespace fairsel {
namespace {

using Address = uintptr_t;
using ArrayArgs = std::pair<Address, int>;
using GroupArgs = std::tuple<ArrayArgs, int64_t, int64_t>;
// Threads, device index, stream, and a function from a number of bytes to an address.
using ContextArgs = std::tuple<int, int, Address, py::handle>;
// Each of these lists the fields of its struct, in order.
using ScoredArgs = std::tuple<int64_t, ArrayArgs, ArrayArgs, ArrayArgs, GroupArgs, int64_t, int,
                              double, int64_t, int64_t>;
using RankedArgs = std::tuple<int64_t, Address, ArrayArgs, int64_t, int64_t, Address>;
using ParityArgs = std::tuple<int64_t, ArrayArgs, ArrayArgs, ArrayArgs, bool, int64_t, int64_t>;
using StepArgs = std::tuple<int64_t, Address, Address>;
using ParameterArgs = std::tuple<Address, Address, Address, Address>;
using BatchArgs = std::tuple<int64_t, int64_t, int64_t, int64_t, ArrayArgs, ParameterArgs, Address,
                             Address, Address, Address, Address, int64_t, int>;
using LossArgs = std::tuple<Address, Address, Address, Address>;

template <typename T = void>
T* at(Address address) {
  return reinterpret_cast<T*>(address);
}

Array array(ArrayArgs args) { return {at(args.first), static_cast<Dtype>(args.second)}; }

GroupIds group_ids(const GroupArgs& args) {
  const auto& [ids, first, count] = args;
  return {array(ids), first, count};
}

Context context(const ContextArgs& args) {
  const auto& [threads, device, stream, allocate] = args;
  return {threads, device, at(stream), [allocate = allocate](int64_t bytes) {
            py::gil_scoped_acquire gil;
            return at(allocate(bytes).cast<Address>());
          }};
}

ScoredRows scored_rows(const ScoredArgs& args) {
  const auto& [size, scores, labels, predictions, groups, unknown, rule, cut, classes, positive] =
      args;
  return {size,
          array(scores),
          array(labels),
          array(predictions),
          group_ids(groups),
          unknown,
          static_cast<Rule>(rule),
          cut,
          classes,
          positive};
}

RankedRows ranked_rows(const RankedArgs& args) {
  const auto& [size, flags, groups, words, num_groups, weights] = args;
  return {size, at<uint8_t>(flags), array(groups), words, num_groups, at<double>(weights)};
}

parity::Rows parity_rows(const ParityArgs& args) {
  const auto& [size, logits, labels, groups, overlap, num_groups, ignore_index] = args;
  return {size, array(logits), array(labels), array(groups), overlap, num_groups, ignore_index};
}

Steps steps(const StepArgs& args) {
  const auto& [count, ends, tables] = args;
  return {count, at<int64_t>(ends), at<double>(tables)};
}

Parameters parameters(const ParameterArgs& args) {
  const auto& [weight, bias, classifier_weight, classifier_bias] = args;
  return {at(weight), at(bias), at(classifier_weight), at(classifier_bias)};
}

SufficiencyBatch sufficiency_batch(const BatchArgs& args) {
  const auto& [rows, width, num_groups, classes, features, layers, labels, groups, others, probs,
               row_weights, ignore_index, reduction] = args;
  return {rows,
          width,
          num_groups,
          classes,
          array(features),
          parameters(layers),
          at<int64_t>(labels),
          at<int64_t>(groups),
          at<int64_t>(others),
          at(probs),
          at(row_weights),
          ignore_index,
          static_cast<Reduction>(reduction)};
}

Losses losses(const LossArgs& args) {
  const auto& [penalty, head_loss, task_loss, logits] = args;
  return {at(penalty), at(head_loss), at(task_loss), at(logits), nullptr, 0};
}

// Gives a function that adds a kernel to the module. Other Python threads run while it works.
auto binder_of(py::module_& module) {
  return [&module](const char* name, auto function) {
    module.def(name, function, py::call_guard<py::gil_scoped_release>());
  };
}

template <typename Device>
void bind_backend(py::module_ module) {
  using Kernels = Backend<Device>;
  const auto bind = binder_of(module);
  bind("coverage_areas",
       [](ContextArgs call, ScoredArgs rows, int32_t min_count, Address areas, Address counts) {
         return Kernels::coverage_areas(context(call), scored_rows(rows), min_count,
                                        {at<double>(areas), at<int64_t>(counts)});
       });
  bind("coverage_curves", [](ContextArgs call, ScoredArgs rows, int64_t points,
                             py::handle allocate) {
    return Kernels::coverage_curves(context(call), scored_rows(rows), points, [&](int64_t found) {
      py::gil_scoped_acquire gil;
      const auto [confidence, counts] = allocate(found).cast<std::pair<Address, Address>>();
      return CurvesOutput{at<double>(confidence), at<int64_t>(counts)};
    });
  });
  bind("rank_rows",
       [](ContextArgs call, ScoredArgs rows, Address order, Address confidence, Address flags) {
         return Kernels::rank_rows(context(call), scored_rows(rows),
                                   {at<int32_t>(order), at(confidence), at<uint8_t>(flags)});
       });
  bind("gather_rows", [](ContextArgs call, ArrayArgs column, int64_t rows, Address order,
                         int64_t size, Address out) {
    Kernels::gather_rows(context(call), {array(column), rows, at<int32_t>(order), size, at(out)});
  });
  bind("scan_ranked", [](ContextArgs call, RankedArgs rows, double min_count, Address levels,
                         Address order, uint64_t seed, int64_t first_draw, Address sources,
                         double wrong_factor, int64_t draws, Address totals) {
    Kernels::scan_ranked(
        context(call), {ranked_rows(rows), min_count, at<double>(levels), at<int32_t>(order), seed,
                        first_draw, at<int32_t>(sources), wrong_factor, draws, at<double>(totals)});
  });
  bind("ranked_areas", [](ContextArgs call, RankedArgs rows, ArrayArgs confidence,
                          int32_t min_count, Address areas, Address counts) {
    Kernels::ranked_areas(context(call), {ranked_rows(rows), array(confidence)}, min_count,
                          {at<double>(areas), at<int64_t>(counts)});
  });
  bind("ranked_pairs", [](ContextArgs call, RankedArgs rows, Address rated, Address sums) {
    Kernels::ranked_pairs(context(call), {ranked_rows(rows), at<uint8_t>(rated), at<double>(sums)});
  });
  bind("ranked_risk", [](ContextArgs call, RankedArgs rows, double max_risk, Address sums) {
    Kernels::ranked_risk(context(call), {ranked_rows(rows), max_risk, at<double>(sums)});
  });
  bind("ranked_positives", [](ContextArgs call, RankedArgs rows, Address starts, Address places,
                              Address weight_before, Address group_weights) {
    Kernels::ranked_positives(context(call),
                              {ranked_rows(rows), at<int64_t>(starts), at<int32_t>(places),
                               at<double>(weight_before), at<double>(group_weights)});
  });
  bind("tally_rows", [](ContextArgs call, RankedArgs rows, StepArgs tables, int64_t kinds,
                        Address units, int64_t buckets, uint64_t seed) {
    Kernels::tally_rows(context(call), {ranked_rows(rows), steps(tables), kinds, at<int32_t>(units),
                                        buckets, seed});
  });
  bind("tally_windows", [](ContextArgs call, RankedArgs rows, StepArgs tables, Address offsets,
                           Address values, int64_t length, int64_t width) {
    Kernels::tally_windows(context(call), {ranked_rows(rows), steps(tables), at<int32_t>(offsets),
                                           at<uint8_t>(values), length, width});
  });
  bind("shuffle_blocks", [](ContextArgs call, int64_t rows, int64_t blocks, Address starts,
                            uint64_t seed, int64_t first_draw, int64_t draws, Address sources) {
    Kernels::shuffle_blocks(context(call), {rows, blocks, at<int64_t>(starts), seed, first_draw,
                                            draws, at<int32_t>(sources)});
  });
  bind("class_confidence", [](ContextArgs call, ArrayArgs logits, int64_t rows, int64_t classes,
                              Address confidence, Address predictions) {
    Kernels::class_confidence(context(call), {array(logits), rows, classes},
                              {at<double>(confidence), at<int32_t>(predictions)});
  });
  bind("parity_tally", [](ContextArgs call, ParityArgs rows, Address tally) {
    return Kernels::parity_tally(context(call), parity_rows(rows), at<int64_t>(tally));
  });
  bind("parity_gradient", [](ContextArgs call, ParityArgs rows, Address tally, Address counts,
                             double window, double smoothing, double processes, Address penalty,
                             Address gradient, Address new_counts) {
    Kernels::parity_gradient(context(call), parity_rows(rows),
                             {at<int64_t>(tally), at<int64_t>(counts), window, smoothing, processes,
                              at(penalty), at(gradient), at<int64_t>(new_counts)});
  });
  bind("score_bins", [](ContextArgs call, int64_t size, ArrayArgs scores, bool are_logits,
                        ArrayArgs labels, GroupArgs groups, int64_t bins, Address counts,
                        Address score_sums) {
    return Kernels::score_bins(
        context(call), {size, array(scores), are_logits, array(labels), group_ids(groups), bins},
        {at<int64_t>(counts), at<double>(score_sums)});
  });
  module.def("sufficiency_eager",
             [](ContextArgs call, py::tuple torch, py::tuple tensors, EagerSettings settings,
                py::handle uniforms, py::handle counts, bool counting) {
               return EagerCall(torch, tensors, settings, !uniforms.is_none())
                   .forward<Kernels>(context(call), uniforms, counts, counting);
             });
  module.def("sufficiency_eager_backward",
             [](ContextArgs call, py::tuple torch, py::tuple tensors, EagerSettings settings,
                py::handle kept, py::tuple upstream, py::tuple needs) {
               return EagerCall(torch, tensors, settings)
                   .backward<Kernels>(context(call), kept, upstream, needs);
             });
  bind("sufficiency",
       [](ContextArgs call, BatchArgs batch, LossArgs out, Address scales, Address residuals) {
         return Kernels::sufficiency(context(call), sufficiency_batch(batch), losses(out),
                                     {at(scales), at(residuals)});
       });
  bind("sufficiency_backward",
       [](ContextArgs call, BatchArgs batch, LossArgs upstream, Address scales, Address residuals,
          bool separate, Address features, ParameterArgs gradients) {
         Kernels::sufficiency_backward(context(call), sufficiency_batch(batch),
                                       {losses(upstream),
                                        {at(scales), at(residuals)},
                                        separate,
                                        at(features),
                                        parameters(gradients)});
       });
}

}  // namespace
}  // namespace fairsel

PYBIND11_MODULE(_fairsel_core, module) {
  using namespace fairsel;
  module.attr("source_hash") = FAIRSEL_SOURCE_HASH;

  py::module_ cpu_module = module.def_submodule("cpu");
  bind_backend<Cpu>(cpu_module);
  const auto bind = binder_of(cpu_module);
  bind("best_slices",
       [](ContextArgs call, int64_t rows, int64_t columns, int64_t conditions, int64_t num_triples,
          int64_t min_rows, Address codes, Address events, Address sizes, Address ranges,
          Address costs, Address triples, Address scores, Address chosen) {
         cpu::best_slices(context(call),
                          {rows, columns, conditions, num_triples, min_rows, at<uint8_t>(codes),
                           at<uint8_t>(events), at<int64_t>(sizes), at<int64_t>(ranges),
                           at<double>(costs), at<int64_t>(triples)},
                          at<double>(scores), at<int64_t>(chosen));
       });
  bind("scan_steps", [](ContextArgs call, int64_t steps, int64_t buckets, int64_t lines,
                        int64_t draws, ArrayArgs weights, Address positive_rows, Address copies,
                        double min_count, Address spans, Address totals) {
    cpu::scan_steps(context(call), {steps, buckets, lines, draws, array(weights), at(positive_rows),
                                    at(copies), min_count, at<double>(spans), at<double>(totals)});
  });
  bind("cluster_moments", [](ContextArgs call, int64_t clusters, int64_t lines, int64_t outcomes,
                             Address first, Address second, Address moments) {
    cpu::cluster_moments(context(call),
                         {clusters, lines, outcomes, at<double>(first), at<double>(second)},
                         at<double>(moments));
  });
  cpu_module.def("supported_isas", cpu::supported_isas);
  cpu_module.def("isa", cpu::selected_isa);
  cpu_module.def("select_isa", cpu::select_isa);
  cpu_module.def("is_forked_child", cpu::is_forked_child);
  cpu_module.def("usable_threads", cpu::usable_threads);

#ifdef FAIRSEL_CUDA_VERSION
  py::module_ cuda_module = module.def_submodule("cuda");
  bind_backend<Cuda>(cuda_module);
  cuda_module.def("probe", cuda::probe);
  cuda_module.attr("version") = FAIRSEL_CUDA_VERSION;
  cuda_module.attr("architectures") = FAIRSEL_CUDA_ARCHITECTURES;
#else
  module.attr("cuda") = py::none();
#endif
}
