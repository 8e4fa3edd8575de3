// Note [Order-free sums]
// Floating-point addition depends on its order, and so on row order, thread count and device. The
// metrics sum numbers in [0, 1], so each term is rounded once to a multiple of 2^-52 and the
// multiples are added as integers. Any order then gives the same bits, and a mean of terms is
// within 2^-52 of the exact one however many there are.
#pragma once

#include "common/scalars.h"

namespace fairsel {

using Fixed = int64_t;
using FixedSum = unsigned __int128;

// `share` must lie in [0, 1]. Doubles in [1, 2] are spaced by 2^-52, so adding 1 rounds it.
FAIRSEL_INLINE Fixed to_fixed(double share) {
  return bit_cast<Fixed>(share + 1.0) - bit_cast<Fixed>(1.0);
}

// part / whole, and 0 for 0 / 0.
FAIRSEL_INLINE Fixed fixed_ratio(int32_t part, int32_t whole) {
  return to_fixed(static_cast<double>(part) / greater(whole, 1));
}

FAIRSEL_INLINE FixedSum weighted(Fixed term, uint32_t weight) {
  return FixedSum{static_cast<uint64_t>(term)} * weight;
}

// The sum must be below 2^85. Both parts then convert exactly, and only their addition rounds.
FAIRSEL_INLINE double to_double(FixedSum sum) {
  return static_cast<int64_t>(sum >> 32) * 0x1p-20 + static_cast<uint32_t>(sum) * 0x1p-52;
}

}  // namespace fairsel
