// Note [Lists for branches]
// Whether a ranked row ties with the next, or is in a group, is close to random, and a mispredicted
// branch costs more than the row's arithmetic. So the loops take a block of rows, list those that
// need some work without branching, and then run down the list.
#pragma once

#include "cpu/isa/loops.h"
#include "cpu/isa/scan_rows.h"

namespace fairsel::cpu::FAIRSEL_ISA {

constexpr int kBlockRows = 256;

// Lists each i below `count` for which values[i] has a bit of `mask`.
template <typename Value>
FAIRSEL_INLINE int list_rows(const Value* values, uint32_t mask, int count, uint8_t* list) {
  static_assert(kBlockRows <= 256, "A listed row takes one byte.");
  int i = 0, listed = 0;
#ifdef __AVX2__
  for (uint64_t first = 0; i + 8 <= count; i += 8, first += 0x0808080808080808u) {
    const __m256i eight =
        sizeof(Value) == 1
            ? _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(values + i)))
            : load_eight(values + i);
    const __m256i none = _mm256_cmpeq_epi32(eight & _mm256_set1_epi32(mask), __m256i{});
    const int lanes = _mm256_movemask_ps(_mm256_castsi256_ps(none)) ^ 255;
    const uint64_t rows = kSetLanes.of[lanes] + first;
    memcpy(list + listed, &rows, sizeof(rows));
    listed += __builtin_popcount(lanes);
  }
#endif
  for (; i < count; ++i) {
    list[listed] = i;
    listed += (values[i] & mask) != 0;
  }
  return listed;
}

// Comparing whole vectors with each code in turn beats counting row by row, up to this many codes.
constexpr int kFewCodes = kVectorBytes;

// Adds to counts[code], for the codes that encode(begin, count, uint8_t* out) gives the rows.
template <typename Count, typename Encode>
FAIRSEL_INLINE void count_codes(RowRange range, int num_codes, Count* counts, Encode encode) {
  constexpr int kVectors = 128, kRows = kVectors * kVectorBytes;
  for (int64_t begin = range.begin; begin < range.end; begin += kRows) {
    const int count = lesser<int64_t>(kRows, range.end - begin);
    uint8_t codes[kRows + kVectorBytes];
    encode(begin, count, codes);
    memset(codes + count, 255, kVectorBytes);
    for (uint8_t code = 0; code < num_codes; ++code) {
      Vector<uint8_t> found{};
#pragma GCC unroll 4
      for (int i = 0; i < count; i += kVectorBytes) {
        found = load(codes + i) == code ? found + 1 : found;
      }
      uint8_t lanes[kVectorBytes];
      store(found, lanes);
      uint16_t total = 0;
      for (const uint8_t lane : lanes) total += lane;
      counts[code] += total;
    }
  }
}

// Every pair of a row and one of 32 identities in a block, in the order of the rows.
class Members {
 public:
  FAIRSEL_INLINE Members(const uint32_t* words, uint32_t valid, int count) {
    uint8_t listed[kBlockRows];
    uint32_t* next = entries_;
    const int size = list_rows(words, valid, count, listed);
    int i = 0;
#ifdef __AVX512F__
    uint32_t bits[kBlockRows];
    for (int j = 0; j < size; ++j) bits[j] = words[listed[j]] & valid;
    for (; i + 4 <= size; i += 4) next = append_four(listed + i, bits + i, next);
#endif
    for (; i < size; ++i) next = append(listed[i], words[listed[i]] & valid, next);
    size_ = next - entries_;
  }

  FAIRSEL_INLINE int size() const { return size_; }
  FAIRSEL_INLINE int row(int member) const { return entries_[member] / 32; }
  FAIRSEL_INLINE int group(int member) const { return entries_[member] % 32; }

 private:
  uint32_t entries_[32 * kBlockRows];
  int size_;

  // These two may write beyond the end that they return, but no more than 32 entries for each row.
  FAIRSEL_INLINE static uint32_t* append(uint32_t row, uint32_t bits, uint32_t* next) {
    // Few rows have more than three, so that many are written whether or not they are there.
    for (int usual = 0; usual < 3; ++usual, bits &= bits - 1) {
      *next = 32 * row + lowest_bit(bits | 1u << 31);
      next += bits != 0;
    }
    for (; bits; bits &= bits - 1) *next++ = 32 * row + lowest_bit(bits);
    return next;
  }

#ifdef __AVX512F__
  // Each row gets four lanes, for its first four identities.
  FAIRSEL_INLINE static uint32_t* append_four(const uint8_t* rows, const uint32_t* words,
                                              uint32_t* next) {
    using Words = Vector<uint32_t>;
    constexpr Words kRow = {0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3};
    constexpr Words kPlace = {0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3};
    const __m512i four = _mm512_maskz_loadu_epi32(0xf, words);
    auto bits = Words(_mm512_maskz_permutexvar_epi32(0xffff, __m512i(kRow), four));
    for (uint32_t place = 0; place < 3; ++place) bits &= bits + Words(kPlace > place);
    if (_mm512_mask_test_epi32_mask(0x8888, __m512i(bits), __m512i(bits - 1))) {
      for (int i = 0; i < 4; ++i) next = append(rows[i], words[i], next);
      return next;
    }
    uint32_t packed_rows;
    memcpy(&packed_rows, rows, sizeof(packed_rows));
    // The exponent of a power of two, as a float, says which bit it is.
    const Words groups = (Words(__builtin_convertvector(bits & -bits, Vector<float>)) >> 23) - 127;
    const Words entries = 32 * (packed_rows >> 8 * kRow & 255) + groups;
    const __mmask16 present = _mm512_test_epi32_mask(__m512i(bits), __m512i(bits));
    _mm512_storeu_si512(next, _mm512_maskz_compress_epi32(present, __m512i(entries)));
    return next + __builtin_popcount(present);
  }
#endif
};

// Reads a block's plain groups. A row of none gets the index after the last.
FAIRSEL_INLINE void read_groups(const RankedRows& rows, int64_t begin, int count,
                                uint32_t* __restrict groups) {
  const auto read = [&](const auto* __restrict ids) __attribute__((always_inline)) {
    const uint32_t none = rows.num_groups;
    for (int i = 0; i < count; ++i) groups[i] = lesser<uint32_t>(ids[begin + i], none);
  };
  if (rows.groups.dtype == Dtype::kInt8) return read(static_cast<const int8_t*>(rows.groups.data));
  read(static_cast<const int32_t*>(rows.groups.data));
}

FAIRSEL_INLINE void read_weights(const RankedRows& rows, int64_t begin, int count,
                                 double* __restrict weights) {
  if (rows.weights) {
    for (int i = 0; i < count; ++i) weights[i] = rows.weights[begin + i];
  } else {
    for (int i = 0; i < count; ++i) weights[i] = 1;
  }
}

// Calls visit(i, group) for each group of each row of a block. Each group gets its rows in order.
// With plain groups, a row of none is given to the index after the last, which spares a branch.
template <typename Visit>
FAIRSEL_INLINE void for_each_member(const RankedRows& rows, int64_t begin, int count, Visit visit) {
  if (!rows.groups.data) return;
  uint32_t own[kBlockRows];
  if (rows.words == 0) {
    read_groups(rows, begin, count, own);
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) visit(i, own[i]);
    return;
  }
  for (int64_t word = 0; word < rows.words; ++word) {
    const uint32_t* words = rows.words_of(begin);
    if (rows.words > 1) {
      for (int i = 0; i < count; ++i) own[i] = words[i * rows.words + word];
      words = own;
    }
    const Members members(words, ~0u >> greater<int64_t>(32 * (word + 1) - rows.num_groups, 0),
                          count);
#pragma GCC unroll 4
    for (int m = 0, size = members.size(); m < size; ++m) {
      visit(members.row(m), static_cast<uint32_t>(32 * word + members.group(m)));
    }
  }
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
