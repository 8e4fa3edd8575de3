// The widest vector of this instruction set, and conversions of whole rows.
#pragma once

#ifdef __F16C__
#include <immintrin.h>
#endif

#include "common/scalars.h"

namespace fairsel::cpu::FAIRSEL_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <typename Real, int kBytes>
struct VectorType {
  typedef Real Type __attribute__((vector_size(kBytes)));
};

template <typename Real, int kBytes = kVectorBytes>
using Vector = typename VectorType<Real, kBytes>::Type;

template <typename Real>
constexpr int kLanes = kVectorBytes / sizeof(Real);

template <typename Real>
FAIRSEL_INLINE Vector<Real> load(const Real* from) {
  Vector<Real> vector;
  memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <typename Real>
FAIRSEL_INLINE void store(Vector<Real> vector, Real* to) {
  memcpy(to, &vector, sizeof(vector));
}

template <typename Real, int kBytes = kVectorBytes>
FAIRSEL_INLINE Real sum_lanes(Vector<Real, kBytes> vector) {
  if constexpr (kBytes == 16 && sizeof(Real) == 8) {
    return vector[0] + vector[1];
  } else if constexpr (kBytes == 16) {
    const Vector<Real, 16> pairs =
        vector + Vector<Real, 16>{vector[2], vector[3], vector[2], vector[3]};
    return pairs[0] + pairs[1];
  } else {
    Vector<Real, kBytes / 2> halves[2];
    memcpy(halves, &vector, kBytes);
    return sum_lanes<Real, kBytes / 2>(halves[0] + halves[1]);
  }
}

// The values as Reals: in place if they are already, or else converted into `buffer`.
template <typename Real, typename T>
FAIRSEL_INLINE const Real* as_reals(const T* values, int64_t count, Real* buffer) {
  if constexpr (__is_same(T, Real)) {
    return values;
  } else {
    int64_t i = 0;
#ifdef __F16C__
    if constexpr (__is_same(T, Float16) && __is_same(Real, float)) {
      for (; i + 8 <= count; i += 8) {
        const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(values + i));
        _mm256_storeu_ps(buffer + i, _mm256_cvtph_ps(halves));
      }
    }
#endif
    for (; i < count; ++i) buffer[i] = widen(values[i]);
    return buffer;
  }
}

template <typename T>
FAIRSEL_INLINE void narrow_all(const float* values, int64_t count, T* out) {
  int64_t i = 0;
#ifdef __F16C__
  if constexpr (__is_same(T, Float16)) {
    for (; i + 8 <= count; i += 8) {
      const __m128i halves =
          _mm256_cvtps_ph(_mm256_loadu_ps(values + i), _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i), halves);
    }
  }
#endif
  for (; i < count; ++i) narrow(values[i], out[i]);
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
