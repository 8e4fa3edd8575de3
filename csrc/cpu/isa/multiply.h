// Products of small matrices. Each sum runs in order along the depth, so a result's bits do not
// depend on how its rows and columns are shared out.
#pragma once

#include "cpu/isa/vector.h"

namespace fairsel::cpu::FAIRSEL_ISA {

// out[rows, columns] = left[rows, depth] @ right[depth, columns]. A step is the distance between
// neighbours along an axis; columns are contiguous.
template <typename Real>
struct Product {
  int64_t rows, depth, columns;
  const Real* left;
  int64_t left_row_step, left_depth_step;
  const Real* right;
  int64_t right_step;
  Real* out;
  int64_t out_step;
  bool add;  // To what `out` holds.
};

// With up to three vectors in each row, the sums fill three quarters of the registers.
constexpr int kBlockRows = kVectorBytes == 64 ? 8 : 4;

// One block of the result, held in registers. With kPartial, its one vector is not full.
template <int kWide, bool kPartial, typename Real>
FAIRSEL_INLINE void multiply_block(const Product<Real>& product, int64_t row, int64_t column) {
  constexpr int kSize = kLanes<Real>;
  const auto read = [&](const Real* from) __attribute__((always_inline)) {
    return kPartial ? load_first(from, product.columns - column) : load(from);
  };
  const Real* left[kBlockRows];
  Real* out[kBlockRows];
  Vector<Real> sums[kBlockRows][kWide];
#pragma GCC unroll 8
  for (int r = 0; r < kBlockRows; ++r) {
    // A short block repeats its last row, and writes the same sums there again.
    const int64_t at = lesser(row + r, product.rows - 1);
    left[r] = product.left + at * product.left_row_step;
    out[r] = product.out + at * product.out_step + column;
#pragma GCC unroll 3
    for (int v = 0; v < kWide; ++v)
      sums[r][v] = product.add ? read(out[r] + v * kSize) : Vector<Real>{};
  }
  for (int64_t k = 0; k < product.depth; ++k) {
    const Real* right = product.right + k * product.right_step + column;
#pragma GCC unroll 8
    for (int r = 0; r < kBlockRows; ++r) {
      const Real factor = left[r][k * product.left_depth_step];
#pragma GCC unroll 3
      for (int v = 0; v < kWide; ++v) sums[r][v] += factor * read(right + v * kSize);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kBlockRows; ++r) {
#pragma GCC unroll 3
    for (int v = 0; v < kWide; ++v) {
      kPartial ? store_first(sums[r][v], out[r], product.columns - column)
               : store(sums[r][v], out[r] + v * kSize);
    }
  }
}

template <typename Real>
FAIRSEL_INLINE void multiply(const Product<Real> product) {
  constexpr int kSize = kLanes<Real>;
  for (int64_t column = 0; column < product.columns;) {
    const int64_t vectors = (product.columns - column) / kSize;
    const int wide = vectors == 4 ? 2 : lesser<int64_t>(vectors, 3);
    for (int64_t row = 0; row < product.rows; row += kBlockRows) {
      if (wide == 3) multiply_block<3, false>(product, row, column);
      if (wide == 2) multiply_block<2, false>(product, row, column);
      if (wide == 1) multiply_block<1, false>(product, row, column);
      if (wide == 0) multiply_block<1, true>(product, row, column);
    }
    column += greater(wide, 1) * kSize;
  }
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
