// Products of small matrices. Each sum runs in order along the depth, so a result's bits do not
// depend on how its rows and columns are shared out.
#pragma once

#include "cpu/isa/vector.h"

namespace fairsel::cpu::FAIRSEL_ISA {

// out[rows, columns] += left[rows, depth] @ right[depth, columns]. A step is the distance between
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
};

// With two vectors in each row, eight independent sums hide the latency of the multiply-add.
constexpr int kBlockRows = 4;

// One block of the result, held in registers. A Lane is a vector, or a Real for the last columns.
template <typename Lane, int kWide, typename Real>
FAIRSEL_INLINE void multiply_block(const Product<Real>& product, int64_t row, int64_t column) {
  constexpr int kSize = sizeof(Lane) / sizeof(Real);
  const Real* left[kBlockRows];
  Real* out[kBlockRows];
  Lane sums[kBlockRows][kWide];
#pragma GCC unroll 4
  for (int r = 0; r < kBlockRows; ++r) {
    // A short block repeats its last row, and writes the same sums there again.
    const int64_t at = lesser(row + r, product.rows - 1);
    left[r] = product.left + at * product.left_row_step;
    out[r] = product.out + at * product.out_step + column;
    for (int v = 0; v < kWide; ++v) sums[r][v] = load<Real, Lane>(out[r] + v * kSize);
  }
  for (int64_t k = 0; k < product.depth; ++k) {
    const Real* right = product.right + k * product.right_step + column;
#pragma GCC unroll 4
    for (int r = 0; r < kBlockRows; ++r) {
      const Real factor = left[r][k * product.left_depth_step];
      for (int v = 0; v < kWide; ++v) sums[r][v] += factor * load<Real, Lane>(right + v * kSize);
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < kBlockRows; ++r) {
    for (int v = 0; v < kWide; ++v) store(sums[r][v], out[r] + v * kSize);
  }
}

template <typename Real>
FAIRSEL_INLINE void multiply_add(const Product<Real> product) {
  constexpr int kSize = kLanes<Real>;
  for (int64_t row = 0; row < product.rows; row += kBlockRows) {
    int64_t column = 0;
    for (; column + 2 * kSize <= product.columns; column += 2 * kSize) {
      multiply_block<Vector<Real>, 2>(product, row, column);
    }
    for (; column + kSize <= product.columns; column += kSize) {
      multiply_block<Vector<Real>, 1>(product, row, column);
    }
    for (; column < product.columns; ++column) multiply_block<Real, 1>(product, row, column);
  }
}

// out[h][r] = rows[r][h], in squares of four that the compiler turns into shuffles.
template <int kRows, typename Real>
FAIRSEL_INLINE void transpose(const Real* const (&rows)[kRows], int64_t width, Real* out) {
  using Four = Vector<Real, 4 * sizeof(Real)>;
  int64_t h = 0;
  for (; h + 4 <= width; h += 4) {
    for (int r = 0; r < kRows; r += 4) {
      Four in[4];
      for (int i = 0; i < 4; ++i) memcpy(&in[i], rows[r + i] + h, sizeof(Four));
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const Four column{in[0][i], in[1][i], in[2][i], in[3][i]};
        memcpy(out + (h + i) * kRows + r, &column, sizeof(Four));
      }
    }
  }
  for (; h < width; ++h) {
    for (int r = 0; r < kRows; ++r) out[h * kRows + r] = rows[r][h];
  }
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
