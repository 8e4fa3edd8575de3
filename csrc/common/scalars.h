// The element types of the arrays that the kernels read, and conversions between them.
#pragma once

#include <stdint.h>
#include <string.h>

// Note [Shared inline code]
// The headers in common/ are compiled for the GPU and for each CPU instruction set. If one of their
// functions were emitted as a symbol, the linker could keep the AVX-512 copy for every caller. So
// each is FAIRSEL_INLINE, and neither they nor cpu/isa/ use a function from namespace std.
#ifdef __CUDACC__
#define FAIRSEL_INLINE __host__ __device__ __forceinline__
#else
#define FAIRSEL_INLINE inline __attribute__((always_inline))
#endif

namespace fairsel {

// In the order of DTYPE_CODES in fairsel_fast/ops/core.py.
enum class Dtype { kFloat16, kBFloat16, kFloat32, kFloat64, kUInt8, kInt8, kInt16, kInt32, kInt64 };

// A contiguous array whose type is known only at run time.
struct Array {
  const void* data;
  Dtype dtype;
};

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

template <typename T>
FAIRSEL_INLINE T lesser(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
FAIRSEL_INLINE T greater(T a, T b) {
  return a < b ? b : a;
}

FAIRSEL_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <typename To, typename From>
FAIRSEL_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

// widen() converts exactly to the type that arithmetic is done in: float, or double for double.
// On the GPU, it and narrow() name the instruction. CUDA's 16-bit headers would slow the build of
// every file, and before 12.2 they lack some functions for sm_75.
FAIRSEL_INLINE double widen(double value) { return value; }
FAIRSEL_INLINE float widen(float value) { return value; }
FAIRSEL_INLINE float widen(BFloat16 value) { return bit_cast<float>(uint32_t{value.bits} << 16); }
FAIRSEL_INLINE float widen(Float16 value) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  const uint32_t magnitude = value.bits & 0x7fffu;
  const uint32_t subnormal = bit_cast<uint32_t>(static_cast<int32_t>(magnitude) * 0x1p-24f);
  const uint32_t rebiased = (magnitude << 13) + ((magnitude >= 0x7c00u ? 224u : 112u) << 23);
  return bit_cast<float>((magnitude < 0x400u ? subnormal : rebiased) | (value.bits & 0x8000u)
                                                                           << 16);
#endif
}

template <typename T>
using RealOf = decltype(widen(T{}));

// narrow() is the way back, rounding to nearest with ties to even.
FAIRSEL_INLINE void narrow(double value, double& out) { out = value; }
FAIRSEL_INLINE void narrow(float value, float& out) { out = value; }
FAIRSEL_INLINE void narrow(float value, BFloat16& out) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(out.bits) : "f"(value));
#else
  const uint32_t bits = bit_cast<uint32_t>(value);
  out.bits = value != value ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
#endif
}
FAIRSEL_INLINE void narrow(float value, Float16& out) {
#ifdef __CUDA_ARCH__
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(out.bits) : "f"(value));
#else
  const uint32_t bits = bit_cast<uint32_t>(value), magnitude = bits & 0x7fffffffu;
  // The last place of 0.5f is that of a subnormal half, so this addition does the rounding.
  const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - 0x3f000000u;
  const uint32_t normal = (magnitude - (112u << 23) + 0xfffu + (magnitude >> 13 & 1)) >> 13;
  const uint32_t finite = magnitude < 113u << 23 ? subnormal : lesser(normal, 0x7c00u);
  out.bits = (value != value ? 0x7e00u : finite) | (bits >> 16 & 0x8000u);
#endif
}

// Calls visit(pointer) with the array's data as a pointer to its own floating-point type.
template <typename Visit>
inline __attribute__((always_inline)) auto visit_floats(Array array, Visit visit) {
  switch (array.dtype) {
    case Dtype::kFloat16:
      return visit(static_cast<const Float16*>(array.data));
    case Dtype::kBFloat16:
      return visit(static_cast<const BFloat16*>(array.data));
    case Dtype::kFloat32:
      return visit(static_cast<const float*>(array.data));
    default:
      return visit(static_cast<const double*>(array.data));
  }
}

// The same for integers. Kernels may call it too.
template <typename Visit>
FAIRSEL_INLINE auto visit_integers(Array array, Visit visit) {
  switch (array.dtype) {
    case Dtype::kUInt8:
      return visit(static_cast<const uint8_t*>(array.data));
    case Dtype::kInt8:
      return visit(static_cast<const int8_t*>(array.data));
    case Dtype::kInt16:
      return visit(static_cast<const int16_t*>(array.data));
    case Dtype::kInt32:
      return visit(static_cast<const int32_t*>(array.data));
    default:
      return visit(static_cast<const int64_t*>(array.data));
  }
}

FAIRSEL_INLINE int64_t integer_at(Array array, int64_t i) {
  return visit_integers(array, [i](const auto* values) { return int64_t{values[i]}; });
}

// True when 0 <= id < count.
FAIRSEL_INLINE bool in_range(int64_t id, int64_t count) {
  return static_cast<uint64_t>(id) < static_cast<uint64_t>(count);
}

// The group of each row, as an id in [first, first + count).
struct GroupIds {
  Array ids;
  int64_t first;
  int64_t count;

  // Wraps rather than overflows, so that any bad id fails in_range(index, count).
  FAIRSEL_INLINE int64_t index_of(int64_t id) const {
    return static_cast<int64_t>(static_cast<uint64_t>(id) - static_cast<uint64_t>(first));
  }
};

}  // namespace fairsel
