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
const SufficiencyLoops& loops_for() {
  return sizeof(Real) == 8 ? loops().sufficiency_double : loops().sufficiency_float;
}

// Memory that starts on a cache line, so that no whole vector straddles two.
template <typename Real>
class Aligned {
 public:
  explicit Aligned(int64_t count) : memory_(new Real[count + kLine]) {}
  static int64_t padded(int64_t count) { return ceil_div(count, kLine) * kLine; }
  Real* get() const {
    return reinterpret_cast<Real*>((reinterpret_cast<uintptr_t>(memory_.get()) + 63) &
                                   ~uintptr_t{63});
  }

 private:
  static constexpr int64_t kLine = 64 / sizeof(Real);
  std::unique_ptr<Real[]> memory_;
};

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
        workspace_(threads_ * stride_) {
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
  Aligned<Real> workspace_;
  int64_t size_ = 1;
};

template <typename Real>
bool forward(const Context& context, const SufficiencyBatch& batch, const Losses& out,
             const Saved& saved) {
  const Parts<Real> parts(context, batch, 4 * kTileRows);
  LossSums part_sums[kMaxParts], total{};
  std::atomic<bool> valid{true};
  parts.for_each(1, [&](int64_t part, RowRange rows, int64_t, Real* workspace) {
    LossSums sums{};
    if (!loops_for<Real>().forward(batch, out, saved.residuals, rows, workspace, sums))
      valid = false;
    part_sums[part] = sums;
  });
  for (int64_t part = 0; part < parts.size(); ++part) total.add(part_sums[part]);
  write_reduced<Real>(batch, total, out, saved);
  return valid;
}

template <typename Real>
void head_gradient(const Context& context, const SufficiencyBatch& batch,
                   const SufficiencyGradients& gradients) {
  // Each part sums into parameters of its own, so it needs enough rows to outweigh them.
  const int64_t width = batch.width, outputs = batch.outputs();
  const Parts<Real> parts(context, batch, std::max<int64_t>(8 * outputs, 128));
  const int64_t stride = Aligned<Real>::padded(outputs * (width + 1)) + 32;
  const Aligned<Real> partials((parts.size() - 1) * stride);
  const auto sums_of = [&](int64_t part) -> Parameters {
    if (part == 0) return gradients.parameters;
    Real *weight = partials.get() + (part - 1) * stride, *bias = weight + outputs * width;
    return {weight, bias, weight + batch.group_outputs() * width, bias + batch.group_outputs()};
  };
  const auto clear = [&](const Parameters& sums, int64_t block) {
    const auto [begin, end] = output_block(batch, block);
    std::fill_n(batch.weight_of<Real>(sums, begin), (end - begin) * width, 0);
    std::fill_n(batch.bias_of<Real>(sums, begin), end - begin, 0);
  };
  const int64_t blocks = output_blocks(batch);
  if (products_pay(batch, penalty_reaches(gradients, Target::kHeads) ? batch.group_slots() : 1)) {
    parts.for_each(blocks, [&](int64_t part, RowRange rows, int64_t block, Real* workspace) {
      clear(sums_of(part), block);
      loops_for<Real>().head_gradient_by_products(
          batch, gradients, rows, output_block(batch, block), workspace, sums_of(part));
    });
  } else {
    parts.for_each(1, [&](int64_t part, RowRange rows, int64_t, Real* workspace) {
      for (int64_t block = 0; block < blocks; ++block) clear(sums_of(part), block);
      loops_for<Real>().head_gradient(batch, gradients, rows, workspace, sums_of(part));
    });
  }
  const int threads = parts.size() * stride < kParallelProducts ? 1 : parts.threads();
  parallel_for(threads, threads, [&](int64_t index, int) {
    const RowRange own = part_of(outputs, index, threads);
    for (int64_t output = own.begin; output < own.end; ++output) {
      Real* weight = batch.weight_of<Real>(sums_of(0), output);
      for (int64_t part = 1; part < parts.size(); ++part) {
        const Real* share = batch.weight_of<Real>(sums_of(part), output);
        for (int64_t h = 0; h < width; ++h) weight[h] += share[h];
        *batch.bias_of<Real>(sums_of(0), output) += *batch.bias_of<Real>(sums_of(part), output);
      }
    }
  });
}

template <typename Real>
void backward(const Context& context, const SufficiencyBatch& batch,
              const SufficiencyGradients& gradients) {
  // The heads go first, while the features may still be in cache.
  if (gradients.parameters.weight) head_gradient<Real>(context, batch, gradients);
  if (!gradients.features) return;
  visit_floats(batch.features, [&](const auto* features) {
    prefer_huge_pages(gradients.features, batch.rows * batch.width * sizeof(*features));
  });
  const auto run = products_pay(batch, batch.group_slots())
                       ? loops_for<Real>().feature_gradient_by_products
                       : loops_for<Real>().feature_gradient;
  const Parts<Real> parts(context, batch, kTileRows);
  parts.for_each(1, [&](int64_t, RowRange rows, int64_t, Real* workspace) {
    run(batch, gradients, rows, workspace);
  });
}

}  // namespace
}  // namespace cpu

template <>
bool Backend<Cpu>::sufficiency(const Context& context, const SufficiencyBatch& batch,
                               const Losses& out, const Saved& saved) {
  return batch.features.dtype == Dtype::kFloat64 ? cpu::forward<double>(context, batch, out, saved)
                                                 : cpu::forward<float>(context, batch, out, saved);
}

template <>
void Backend<Cpu>::sufficiency_backward(const Context& context, const SufficiencyBatch& batch,
                                        const SufficiencyGradients& gradients) {
  batch.features.dtype == Dtype::kFloat64 ? cpu::backward<double>(context, batch, gradients)
                                          : cpu::backward<float>(context, batch, gradients);
}

}  // namespace fairsel
