// The regularizer's passes, shared out among threads. Rows are cut into parts by the batch's shape
// alone and the parts are added in order, so the bits do not depend on the number of threads.
#include <algorithm>
#include <atomic>
#include <memory>

#include "common/backend.h"
#include "cpu/huge_pages.h"
#include "cpu/parallel.h"

namespace fairsel {
namespace cpu {
namespace {

constexpr int64_t kMaxParts = 64;
constexpr int64_t kParallelProducts = 1 << 16;

template <typename Real>
class Parts {
 public:
  // Parts of at least `min_rows` rows, in a number that divides evenly among the usual thread
  // counts.
  Parts(const Context& context, const SufficiencyBatch& batch, int64_t min_rows)
      : rows_(batch.rows),
        threads_(threads_for(context, batch.rows * batch.width * batch.slots() * batch.classes,
                             kParallelProducts)),
        stride_(sufficiency_workspace(batch) + 32),
        workspace_(new Real[threads_ * stride_]) {
    while (size_ < kMaxParts && 2 * size_ * min_rows <= rows_) size_ *= 2;
  }

  int64_t size() const { return size_; }
  int threads() const { return threads_; }

  // Calls run(part, rows, block, workspace) for each part and each of its blocks.
  template <typename Run>
  void for_each(int64_t blocks, Run run) const {
    parallel_for(threads_, size_ * blocks, [&](int64_t task, int thread) {
      const int64_t part = task / blocks;
      const RowRange tiles = part_of(ceil_div(rows_, kTileRows), part, size_);
      run(part, RowRange{tiles.begin * kTileRows, std::min(tiles.end * kTileRows, rows_)},
          task % blocks, workspace_.get() + thread * stride_);
    });
  }

 private:
  int64_t rows_;
  int threads_;
  int64_t stride_;
  std::unique_ptr<Real[]> workspace_;
  int64_t size_ = 1;
};

template <typename Real>
bool forward(const Context& context, const SufficiencyBatch& batch, const SufficiencyLosses& out) {
  const Parts<Real> parts(context, batch, kTileRows);
  LossSums part_sums[kMaxParts], total{};
  std::atomic<bool> valid{true};
  parts.for_each(1, [&](int64_t part, RowRange rows, int64_t, Real* workspace) {
    LossSums sums{};
    if (!loops().sufficiency.forward(batch, out, rows, workspace, sums)) valid = false;
    part_sums[part] = sums;
  });
  for (int64_t part = 0; part < parts.size(); ++part) total.add(part_sums[part]);
  write_reduced<Real>(total, batch.reduction, out);
  return valid;
}

template <typename Real>
void head_gradient(const Context& context, const SufficiencyBatch& batch,
                   const SufficiencyGradients& gradients) {
  // Each part sums into heads of its own, so it needs enough rows to outweigh them.
  const int64_t outputs = batch.num_groups * batch.classes, weights = outputs * batch.width;
  const Parts<Real> parts(context, batch, std::max<int64_t>(8 * outputs, 64));
  const int64_t stride = weights + outputs + 32;
  const std::unique_ptr<Real[]> partials(new Real[(parts.size() - 1) * stride]);
  const auto weight_of = [&](int64_t part) {
    return part == 0 ? static_cast<Real*>(gradients.weight) : &partials[(part - 1) * stride];
  };
  const auto bias_of = [&](int64_t part) {
    return part == 0 ? static_cast<Real*>(gradients.bias) : weight_of(part) + weights;
  };
  const int64_t heads_met = penalty_reaches(gradients, Target::kHeads) ? batch.slots() : 1;
  const bool by_products = products_pay(batch, heads_met);
  const int64_t blocks = by_products ? ceil_div(outputs, kBlockOutputs) : 1;
  parts.for_each(blocks, [&](int64_t part, RowRange rows, int64_t block, Real* workspace) {
    const RowRange own = part_of(outputs, block, blocks);
    Real *weight = weight_of(part), *bias = bias_of(part);
    std::fill(weight + own.begin * batch.width, weight + own.end * batch.width, 0);
    std::fill(bias + own.begin, bias + own.end, 0);
    const SufficiencyLoops& run = loops().sufficiency;
    by_products
        ? run.head_gradient_by_products(batch, gradients, rows, own, workspace, weight, bias)
        : run.head_gradient(batch, gradients, rows, workspace, weight, bias);
  });
  const int threads = parts.size() * weights < kParallelProducts ? 1 : parts.threads();
  parallel_for(threads, threads, [&](int64_t index, int) {
    const RowRange own_weights = part_of(weights, index, threads);
    const RowRange own_biases = part_of(outputs, index, threads);
    const auto add = [](const Real* from, RowRange range, Real* to) {
      for (int64_t i = range.begin; i < range.end; ++i) to[i] += from[i];
    };
    for (int64_t part = 1; part < parts.size(); ++part) {
      add(weight_of(part), own_weights, weight_of(0));
      add(bias_of(part), own_biases, bias_of(0));
    }
  });
}

template <typename Real>
void backward(const Context& context, const SufficiencyBatch& batch,
              const SufficiencyGradients& gradients) {
  // The heads go first, while the features may still be in cache.
  if (gradients.weight) head_gradient<Real>(context, batch, gradients);
  if (!gradients.features) return;
  visit_floats(batch.features, [&](const auto* features) {
    prefer_huge_pages(gradients.features, batch.rows * batch.width * sizeof(*features));
  });
  const auto run = products_pay(batch, batch.slots())
                       ? loops().sufficiency.feature_gradient_by_products
                       : loops().sufficiency.feature_gradient;
  const Parts<Real> parts(context, batch, kTileRows);
  parts.for_each(1, [&](int64_t, RowRange rows, int64_t, Real* workspace) {
    run(batch, gradients, rows, workspace);
  });
}

}  // namespace
}  // namespace cpu

template <>
bool Backend<Cpu>::sufficiency(const Context& context, const SufficiencyBatch& batch,
                               const SufficiencyLosses& out) {
  return batch.features.dtype == Dtype::kFloat64 ? cpu::forward<double>(context, batch, out)
                                                 : cpu::forward<float>(context, batch, out);
}

template <>
void Backend<Cpu>::sufficiency_backward(const Context& context, const SufficiencyBatch& batch,
                                        const SufficiencyGradients& gradients) {
  batch.features.dtype == Dtype::kFloat64 ? cpu::backward<double>(context, batch, gradients)
                                          : cpu::backward<float>(context, batch, gradients);
}

}  // namespace fairsel
