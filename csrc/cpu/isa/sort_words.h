// Sorts 32-bit words that fit in cache, with AVX-512. Passes that halve the range of values lead to
// stretches of at most 256 words, which a bitonic network sorts in registers.
#pragma once

#include "cpu/isa/vector.h"

namespace fairsel::cpu::FAIRSEL_ISA {

#ifdef __AVX512F__
using Words = Vector<uint32_t>;

constexpr Words kLane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// Swaps each lane with the one whose index differs in these bits.
FAIRSEL_INLINE Words across(Words words, uint32_t bits) {
  return Words(_mm512_maskz_permutexvar_epi32(0xffff, __m512i(kLane ^ bits), __m512i(words)));
}

// The lesser of each pair, but the greater in the lanes of `upper`.
FAIRSEL_INLINE Words ordered(Words a, Words b, __mmask16 upper) {
  return Words(_mm512_mask_max_epu32(__m512i(a < b ? a : b), upper, __m512i(a), __m512i(b)));
}

// The lanes whose index has this bit.
FAIRSEL_INLINE constexpr __mmask16 lanes_with(int bit) {
  return bit == 1 ? 0xaaaa : bit == 2 ? 0xcccc : bit == 4 ? 0xf0f0 : 0xff00;
}

// Word i of the sequence is lane i / kVectors of vector i % kVectors. Most steps of the network
// then compare whole vectors, and move no lane.
template <int kVectors>
struct Network {
  Words of[kVectors];

  // Orders each word with the one whose index differs in kBits. kTop is the highest of those.
  template <int kBits, int kTop>
  FAIRSEL_INLINE void compare() {
    constexpr int kApart = kBits % kVectors, kAcross = kBits / kVectors;
    constexpr __mmask16 kUpper = kAcross ? lanes_with(kTop / kVectors) : 0;
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      if (v > (v ^ kApart)) continue;
      const Words own = of[v], other = kAcross ? across(of[v ^ kApart], kAcross) : of[v ^ kApart];
      of[v] = kAcross ? ordered(own, other, kUpper) : own < other ? own : other;
      if (kApart) {
        of[v ^ kApart] = kAcross       ? across(ordered(own, other, __mmask16(~kUpper)), kAcross)
                         : own < other ? other
                                       : own;
      }
    }
  }

  template <int kDistance>
  FAIRSEL_INLINE void merge() {
    compare<kDistance, kDistance>();
    if constexpr (kDistance > 1) merge<kDistance / 2>();
  }

  // Sorts each stretch of kLength words.
  template <int kLength>
  FAIRSEL_INLINE void sort() {
    if constexpr (kLength > 2) sort<kLength / 2>();
    compare<kLength - 1, kLength / 2>();
    if constexpr (kLength > 2) merge<kLength / 4>();
  }

  // Each round of interleaving moves one bit of a word's index from its vector to its lane.
  FAIRSEL_INLINE void transpose() {
    constexpr Words kZipped = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
#pragma GCC unroll 4
    for (int round = 1; round < kVectors; round *= 2) {
      const Network old = *this;
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        of[v] = Words(_mm512_permutex2var_epi32(__m512i(old.of[v / 2]),
                                                __m512i(kZipped + uint32_t(v % 2 * 8)),
                                                __m512i(old.of[v / 2 + kVectors / 2])));
      }
    }
  }
};

FAIRSEL_INLINE __mmask16 lanes_below(int count) { return _bzhi_u32(0xffff, count); }

// `size` is at most 16 * kVectors.
template <int kVectors>
void sort_in_registers(const uint32_t* from, int size, uint32_t* to) {
  const auto lanes = [=](int v) __attribute__((always_inline)) {
    return _mm512_cmplt_epu32_mask(__m512i(kLane + uint32_t(16 * v)), _mm512_set1_epi32(size));
  };
  Network<kVectors> network;
#pragma GCC unroll 16
  for (int v = 0; v < kVectors; ++v) {
    network.of[v] = Words(_mm512_mask_loadu_epi32(__m512i(~Words{}), lanes(v), from + 16 * v));
  }
  network.template sort<16 * kVectors>();
  network.transpose();
#pragma GCC unroll 16
  for (int v = 0; v < kVectors; ++v) {
    _mm512_mask_storeu_epi32(to + 16 * v, lanes(v), __m512i(network.of[v]));
  }
}

// Copies the words up to `pivot` to the front of `to`, and the others to its back. Returns how many
// went to the front. `size` is at least 16.
FAIRSEL_INLINE int partition(const uint32_t* from, int size, uint32_t pivot, uint32_t* to) {
  const __m512i pivots = _mm512_set1_epi32(pivot);
  const int odd = size % 16;
  const __m512i first = _mm512_maskz_loadu_epi32(lanes_below(odd), from);
  const __mmask16 first_low = _mm512_mask_cmple_epu32_mask(lanes_below(odd), first, pivots);
  const int first_lows = __builtin_popcount(first_low);
  uint32_t *front = to + first_lows, *back = to + size - (odd - first_lows);
  _mm512_storeu_si512(to, _mm512_maskz_compress_epi32(first_low, first));
  _mm512_mask_storeu_epi32(back, lanes_below(odd - first_lows),
                           _mm512_maskz_compress_epi32(~first_low, first));
  // Whole vectors are left, so one with the low words first and the high ones last can be stored at
  // both ends. What does not belong at an end is overwritten later.
  for (int i = odd; i < size; i += 16) {
    const __m512i words = _mm512_loadu_si512(from + i);
    const __mmask16 low = _mm512_cmple_epu32_mask(words, pivots);
    const Words highs = across(Words(_mm512_maskz_compress_epi32(_knot_mask16(low), words)), 15);
    const __m512i both = _mm512_mask_compress_epi32(__m512i(highs), low, words);
    const int64_t lows = __builtin_popcount(low);
    _mm512_storeu_si512(front, both);
    _mm512_storeu_si512(back - 16, both);
    front += lows;
    back -= 16 - lows;
  }
  return front - to;
}

// The words lie in [low, high]. `out` is either `words` or `spare`.
static void sort_words(uint32_t* words, uint32_t* spare, uint32_t* out, int size, uint32_t low,
                       uint32_t high) {
  if (size <= 32) return sort_in_registers<2>(words, size, out);
  if (size <= 64) return sort_in_registers<4>(words, size, out);
  if (size <= 128) return sort_in_registers<8>(words, size, out);
  if (size <= 256) return sort_in_registers<16>(words, size, out);
  if (low == high) {
    for (int i = 0; i < size; ++i) out[i] = low;
    return;
  }
  const uint32_t pivot = low + (high - low) / 2;
  const int front = partition(words, size, pivot, spare);
  if (front == 0 || front == size) {  // Ties can leave the range far wider than the words.
    low = high = spare[0];
    for (int i = 0; i < size; ++i) low = lesser(low, spare[i]), high = greater(high, spare[i]);
    return sort_words(spare, words, out, size, low, high);
  }
  sort_words(spare, words, out, front, low, pivot);
  sort_words(spare + front, words + front, out + front, size - front, pivot + 1, high);
}
#endif

}  // namespace fairsel::cpu::FAIRSEL_ISA
