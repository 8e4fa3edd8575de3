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

template <typename Real, typename Lane = Vector<Real>>
FAIRSEL_INLINE Lane load(const Real* from) {
  Lane lane;
  memcpy(&lane, from, sizeof(lane));
  return lane;
}

template <typename Lane, typename Real>
FAIRSEL_INLINE void store(Lane lane, Real* to) {
  memcpy(to, &lane, sizeof(lane));
}

// A store that bypasses the cache, and so need not read the line first. `to` must be aligned to
// the vector, and end_streaming() must follow before another thread reads it.
template <typename Real>
FAIRSEL_INLINE void stream(Vector<Real> vector, Real* to) {
#if defined(__AVX512F__)
  _mm512_stream_ps(reinterpret_cast<float*>(to), reinterpret_cast<__m512>(vector));
#elif defined(__AVX2__)
  _mm256_stream_ps(reinterpret_cast<float*>(to), reinterpret_cast<__m256>(vector));
#else
  store(vector, to);
#endif
}

FAIRSEL_INLINE void end_streaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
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

// out[i] = the sum of the lanes of vectors[i].
template <typename Real>
FAIRSEL_INLINE void sum_lanes_of_four(const Vector<Real> (&vectors)[4], Real (&out)[4]) {
#ifdef __AVX2__
  if constexpr (__is_same(Real, float)) {
    __m256 eights[4];
    for (int i = 0; i < 4; ++i) {
      __m256 parts[kVectorBytes / 32];
      memcpy(parts, &vectors[i], kVectorBytes);
      eights[i] = kVectorBytes == 32 ? parts[0] : parts[0] + parts[kVectorBytes / 32 - 1];
    }
    const __m256 fours =
        _mm256_hadd_ps(_mm256_hadd_ps(eights[0], eights[1]), _mm256_hadd_ps(eights[2], eights[3]));
    return _mm_storeu_ps(out, _mm256_castps256_ps128(fours) + _mm256_extractf128_ps(fours, 1));
  }
#endif
  for (int i = 0; i < 4; ++i) out[i] = sum_lanes<Real>(vectors[i]);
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
