// The prediction and confidence of a row of class logits.
#pragma once

#include <math.h>

#include "common/fixed_point.h"

namespace fairsel {

struct ClassLogits {
  Array logits;  // [rows, classes], with two classes or more.
  int64_t rows;
  int64_t classes;
};

struct ClassOutput {
  double* confidence;  // NaN for a row that holds a NaN.
  int32_t* predictions;
};

// a - b, where equal infinities tie rather than give NaN.
FAIRSEL_INLINE double lead(double a, double b) { return a == b ? 0.0 : a - b; }

template <typename T>
FAIRSEL_INLINE void class_confidence_row(const T* all_logits, int64_t classes, int64_t row,
                                         ClassOutput out) {
  const T* logits = all_logits + row * classes;
  RealOf<T> top = widen(logits[0]), second = -INFINITY;
  int32_t predicted = 0;
  bool valid = top == top;
  for (int32_t c = 1; c < classes; ++c) {
    const RealOf<T> logit = widen(logits[c]);
    valid &= logit == logit;
    second = greater(second, lesser(top, logit));
    predicted = logit > top ? c : predicted;
    top = greater(top, logit);
  }
  double confidence = valid ? lead(top, second) : NAN;
  if (valid && classes > 2) {
    // Rows that hold the same logits in another order must tie: see Note [Order-free sums].
    FixedSum others = 0;
    for (int32_t c = 0; c < classes; ++c) {
      if (c != predicted) others += to_fixed(exp(lead(widen(logits[c]), second)));
    }
    confidence -= log(to_double(others) / (classes - 1));
  }
  out.confidence[row] = confidence / 2;
  out.predictions[row] = predicted;
}

}  // namespace fairsel
