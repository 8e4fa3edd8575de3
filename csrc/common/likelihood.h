// Log-likelihoods of a label, from logits.
#pragma once

#include <math.h>

#include "common/scalars.h"

namespace fairsel {

// Each function holds on the range in its name. For floats on the CPU they are series without
// branches, good to a few units in the last place, because a call to libm would not vectorise.
FAIRSEL_INLINE double exp_nonpositive(double x) { return exp(x); }
FAIRSEL_INLINE double log1p_unit(double x) { return log1p(x); }
FAIRSEL_INLINE double log_from_one(double x) { return log(x); }

#ifdef __CUDA_ARCH__
FAIRSEL_INLINE float exp_nonpositive(float x) { return expf(x); }
FAIRSEL_INLINE float log1p_unit(float x) { return log1pf(x); }
FAIRSEL_INLINE float log_from_one(float x) { return logf(x); }
#else
FAIRSEL_INLINE float exp_nonpositive(float x) {
  // x = k log 2 + r. Adding kRounder leaves the nearest integer k in the low bits.
  constexpr float kRounder = 0x1.8p23f, kLog2High = 0.693359375f, kLog2Low = -2.12194440e-4f;
  const float rounded = x * 1.44269504f + kRounder, k = rounded - kRounder;
  const float r = x - k * kLog2High - k * kLog2Low;
  float series = 1.0f / 5040;
  series = series * r + 1.0f / 720;
  series = series * r + 1.0f / 120;
  series = series * r + 1.0f / 24;
  series = series * r + 1.0f / 6;
  series = series * r + 0.5f;
  series = (series * r + 1) * r + 1;
  const float power = bit_cast<float>((bit_cast<uint32_t>(rounded) + 127) << 23);
  return x < -87.0f ? 0.0f : series * power;
}

FAIRSEL_INLINE float log1p_unit(float x) {
  // log(1 + x) = 2 atanh(s). The floor on s * s avoids slow subnormal products.
  const float s = x / (2 + x), floored = greater(s, 1e-9f), square = floored * floored;
  float series = 1.0f / 13;
  series = series * square + 1.0f / 11;
  series = series * square + 1.0f / 9;
  series = series * square + 1.0f / 7;
  series = series * square + 1.0f / 5;
  series = series * square + 1.0f / 3;
  return 2 * s * (series * square + 1);
}

FAIRSEL_INLINE float log_from_one(float x) {
  const int32_t bits = bit_cast<int32_t>(x);
  const float mantissa = bit_cast<float>((bits & 0x7fffff) | 0x3f800000);
  return x == x ? ((bits >> 23) - 127) * 0.693147181f + log1p_unit(mantissa - 1) : x;
}
#endif

template <typename Real>
struct Likelihood {
  Real log_likelihood;
  Real residual;  // Its derivative in the logit: the label minus the probability of 1.
};

template <typename Real>
FAIRSEL_INLINE Likelihood<Real> binary_likelihood(Real logit, bool label) {
  const Real margin = label ? logit : -logit;
  const Real odds = exp_nonpositive(margin < 0 ? margin : -margin);
  const Real miss = (margin < 0 ? 1 : odds) / (1 + odds);
  return {lesser(margin, Real{0}) - log1p_unit(odds), label ? miss : -miss};
}

}  // namespace fairsel
