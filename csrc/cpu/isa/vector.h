// The widest vector of this instruction set, and conversions of whole rows.
#pragma once

#ifdef __F16C__
#include <immintrin.h>
#endif

#include <utility>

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

// There is no such vector. Without this, Clang would fail on trying the templates below for it.
template <int kBytes>
struct VectorType<BFloat16, kBytes> {};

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

// Bfloat16, the type of autocast on a CPU, is widened and narrowed in registers.
using FloatBits = Vector<uint32_t>;
using HalfBits = Vector<uint16_t, kVectorBytes / 2>;

FAIRSEL_INLINE Vector<float> load(const BFloat16* from) {
  HalfBits bits;
  memcpy(&bits, from, sizeof(bits));
#if defined(__AVX512F__)  // GCC would widen each half apart.
  const auto wide = FloatBits(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(bits)));
#elif defined(__AVX2__)
  const auto wide = FloatBits(_mm256_cvtepu16_epi32(__m128i(bits)));
#else
  const auto wide = __builtin_convertvector(bits, FloatBits);
#endif
  return Vector<float>(wide << 16);
}

// As narrow().
FAIRSEL_INLINE void store(Vector<float> vector, BFloat16* to) {
  const auto bits = FloatBits(vector), is_nan = FloatBits(vector != vector);
  const FloatBits rounded = (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
  const auto half = __builtin_convertvector(is_nan ? FloatBits{} + 0x7fc0u : rounded, HalfBits);
  memcpy(to, &half, sizeof(half));
}

// The first `count` lanes alone touch memory, and the others load as 0.
#if defined(__AVX512F__)
template <typename Real>
FAIRSEL_INLINE __mmask16 first_lanes(int count) {
  return (1u << count * sizeof(Real) / 4) - 1;
}

template <typename Real>
FAIRSEL_INLINE Vector<Real> load_first(const Real* from, int count) {
  return reinterpret_cast<Vector<Real>>(_mm512_maskz_loadu_ps(first_lanes<Real>(count), from));
}

template <typename Real>
FAIRSEL_INLINE void store_first(Vector<Real> vector, Real* to, int count) {
  _mm512_mask_storeu_ps(to, first_lanes<Real>(count), reinterpret_cast<__m512>(vector));
}
#else
template <typename Real>
FAIRSEL_INLINE Vector<Real> load_first(const Real* from, int count) {
#if defined(__AVX2__)
  const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count * sizeof(Real) / 4),
                                          _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  return reinterpret_cast<Vector<Real>>(
      _mm256_maskload_ps(reinterpret_cast<const float*>(from), mask));
#else
  Vector<Real> vector{};
  for (int i = 0; i < kLanes<Real> - 1; ++i) vector[i] = i < count ? from[i] : 0;
  return vector;
#endif
}

template <typename Real>
FAIRSEL_INLINE void store_first(Vector<Real> vector, Real* to, int count) {
#pragma GCC unroll 8
  for (int i = 0; i < kLanes<Real> - 1; ++i) {
    if (i < count) to[i] = vector[i];
  }
}
#endif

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

// Adds lanes that lie kApart apart: a's where that bit of the lane's number is 0, and b's
// elsewhere.
template <int kApart, typename Lanes, size_t... kLane>
FAIRSEL_INLINE Lanes fold_pair(Lanes a, Lanes b, std::index_sequence<kLane...>) {
  constexpr size_t kSize = sizeof...(kLane);
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kLane & kApart ? kSize + kLane - kApart : kLane)...) +
         __builtin_shufflevector(a, b, (kLane & kApart ? kSize + kLane : kLane + kApart)...);
#else
  using Picks = decltype(a < b);
  return __builtin_shuffle(a, b, Picks{(kLane & kApart ? kSize + kLane - kApart : kLane)...}) +
         __builtin_shuffle(a, b, Picks{(kLane & kApart ? kSize + kLane : kLane + kApart)...});
#endif
}

// Sums along many vectors at once. Of kLanes vectors, lane i gets the sum of vector i. Fewer leave
// each sum spread over several lanes, for a later fold with kApart times as many.
template <typename Real, int kApart, int kCount>
FAIRSEL_INLINE Vector<Real> fold(const Vector<Real>* vectors) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    return fold_pair<kApart * kCount / 2>(fold<Real, kApart, kCount / 2>(vectors),
                                          fold<Real, kApart, kCount / 2>(vectors + kCount / 2),
                                          std::make_index_sequence<kLanes<Real>>{});
  }
}

// Whether an array of floats has the type of the arithmetic, and is not one of 16 bits.
template <typename Real>
FAIRSEL_INLINE bool holds(Array array) {
  return sizeof(Real) == 8 || array.dtype == Dtype::kFloat32;
}

// Whether load() and store() take its rows of this width as they are.
FAIRSEL_INLINE bool is_whole_bfloat16(Array array, int64_t width) {
  return array.dtype == Dtype::kBFloat16 && width % kLanes<float> == 0;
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

// The same for `count` values from `first` on, of an array whose RealOf is Real.
template <typename Real>
FAIRSEL_INLINE const Real* as_reals(Array array, int64_t first, int64_t count, Real* buffer) {
  if (holds<Real>(array)) return static_cast<const Real*>(array.data) + first;
  return array.dtype == Dtype::kBFloat16
             ? as_reals(static_cast<const BFloat16*>(array.data) + first, count, buffer)
             : as_reals(static_cast<const Float16*>(array.data) + first, count, buffer);
}

// The way back, into an array of 16-bit floats.
template <typename Real>
FAIRSEL_INLINE void narrow_into(const Real* values, int64_t count, Array array, int64_t first) {
  if constexpr (sizeof(Real) == 4) {
    void* data = const_cast<void*>(array.data);
    int64_t i = 0;
    if (array.dtype == Dtype::kBFloat16) {
      for (; i < count; ++i) narrow(values[i], static_cast<BFloat16*>(data)[first + i]);
    }
    Float16* out = static_cast<Float16*>(data) + first;
#ifdef __F16C__
    for (; i + 8 <= count; i += 8) {
      const __m128i halves =
          _mm256_cvtps_ph(_mm256_loadu_ps(values + i), _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i), halves);
    }
#endif
    for (; i < count; ++i) narrow(values[i], out[i]);
  }
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
