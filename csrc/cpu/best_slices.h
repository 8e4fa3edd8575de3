// The search for slices, which only the CPU has. fairsel_fast/ops/best_slices.py defines it.
#pragma once

#include "common/context.h"

namespace fairsel::cpu {

struct SliceSearch {
  int64_t rows, columns, conditions, num_triples, min_rows;
  const uint8_t* codes;    // [columns, rows].
  const uint8_t* events;   // [rows].
  const int64_t* sizes;    // [columns]: each is above its column's codes.
  const int64_t* ranges;   // [columns, conditions, 2]: a first code and one past a last.
  const double* costs;     // [columns, conditions].
  const int64_t* triples;  // [num_triples, 3] of columns.
};

// It changes a triple's score and its three chosen conditions only where it finds a higher score.
void best_slices(const Context&, const SliceSearch&, double* scores, int64_t* chosen);

}  // namespace fairsel::cpu
