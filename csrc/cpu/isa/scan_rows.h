// The two inner loops of the scan. Compilers vectorise running sums and compaction poorly or not at
// all, so each takes sixteen rows at a time by hand with AVX-512, then eight with AVX2, and the
// plain loop takes the rest.
#pragma once

#include "cpu/isa/loops.h"
#include "cpu/isa/vector.h"

namespace fairsel::cpu::FAIRSEL_ISA {

#ifdef __AVX2__
FAIRSEL_INLINE __m256i load_eight(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

FAIRSEL_INLINE __m256i last_lane(__m256i values) {
  return _mm256_permutevar8x32_epi32(values, _mm256_set1_epi32(7));
}

// The running sum, or maximum, of eight numbers that are not negative.
template <bool kMaximum>
FAIRSEL_INLINE __m256i running(__m256i values) {
  const auto join = [](__m256i a, __m256i b) __attribute__((always_inline)) {
    return kMaximum ? _mm256_max_epi32(a, b) : _mm256_add_epi32(a, b);
  };
  values = join(values, _mm256_slli_si256(values, 4));
  values = join(values, _mm256_slli_si256(values, 8));
  const __m256i ends = _mm256_shuffle_epi32(values, 0xff);
  return join(values, _mm256_permute2x128_si256(ends, ends, 0x08));
}

// Sums weighted(fixed_ratio(part, whole), weight), as the top and the bottom half of each ratio.
struct RatioSums {
  __m256i high{}, low{};

  FAIRSEL_INLINE void add(__m128i parts, __m128i wholes, __m128i weights) {
    const __m256d one = _mm256_set1_pd(1),
                  ratios = _mm256_cvtepi32_pd(parts) / _mm256_cvtepi32_pd(wholes);
    const __m256i fixed = _mm256_castpd_si256(ratios + one) - _mm256_castpd_si256(one);
    const __m256i wide_weights = _mm256_cvtepu32_epi64(weights);
    high += _mm256_mul_epu32(_mm256_srli_epi64(fixed, 32), wide_weights);
    low += _mm256_mul_epu32(fixed, wide_weights);
  }

  // The weights add up to less than 2^31, so neither half overflows.
  FAIRSEL_INLINE FixedSum total() const {
    const uint64_t highs = high[0] + high[1] + high[2] + high[3];
    return (FixedSum{highs} << 32) + static_cast<uint64_t>(low[0] + low[1] + low[2] + low[3]);
  }
};

// For each mask of eight lanes, the indices of those that are set, one to a byte.
struct SetLanes {
  uint64_t of[256] = {};

  constexpr SetLanes() {
    for (int mask = 0; mask < 256; ++mask) {
      for (int lane = 7; lane >= 0; --lane) {
        if (mask >> lane & 1) of[mask] = of[mask] << 8 | lane;
      }
    }
  }
};
constexpr SetLanes kSetLanes;
#endif

#ifdef __AVX512F__
using Sixteen = Vector<int32_t>;

// Moves each lane up by `kBy`, and fills the first ones from the last of `earlier`.
template <int kBy>
FAIRSEL_INLINE Sixteen shifted(Sixteen values, Sixteen earlier = Sixteen{}) {
  return Sixteen(_mm512_maskz_alignr_epi32(0xffff, __m512i(values), __m512i(earlier), 16 - kBy));
}

FAIRSEL_INLINE Sixteen last_lane(Sixteen values) {
  return Sixteen(_mm512_maskz_permutexvar_epi32(0xffff, __m512i(Sixteen{} + 15), __m512i(values)));
}

FAIRSEL_INLINE Sixteen larger(Sixteen a, Sixteen b) { return a > b ? a : b; }

// As the loop over eight rows in `add_rows`. Returns how many rows it took.
FAIRSEL_INLINE int add_sixteens(const int32_t* starts_run, const int32_t* is_right, int count,
                                int32_t first, int32_t& right, int32_t& latest, int32_t* settled,
                                FixedSum& area) {
  using Wide = Vector<uint64_t>;
  Sixteen rights = Sixteen{} + right, latests = Sixteen{} + latest;
  Wide high{}, low{};
  // The multiplications read only the bottom half of each lane.
  const auto add = [&](Wide parts, Wide wholes, Wide weights) __attribute__((always_inline)) {
    const Vector<double> one = Vector<double>{} + 1,
                         ratios = __builtin_convertvector(parts, Vector<double>) /
                                  __builtin_convertvector(wholes, Vector<double>);
    const Wide fixed = Wide(ratios + one) - Wide(one);
    high += Wide(_mm512_maskz_mul_epu32(0xff, __m512i(fixed >> 32), __m512i(weights)));
    low += Wide(_mm512_maskz_mul_epu32(0xff, __m512i(fixed), __m512i(weights)));
  };
  int i = 0;
  for (; i + 16 <= count; i += 16) {
    const Sixteen seen =
        Sixteen{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} + (first + i);
    const Sixteen own = load(is_right + i);
    Sixteen through = own + shifted<1>(own), starts = seen & load(starts_run + i);
    through += shifted<2>(through);
    through += shifted<4>(through);
    through += shifted<8>(through);
    starts = larger(starts, shifted<1>(starts));
    starts = larger(starts, shifted<2>(starts));
    starts = larger(starts, shifted<4>(starts));
    starts = larger(starts, shifted<8>(starts));
    const Sixteen runs = larger(starts, latests);
    store(runs, settled + i);
    const auto closed = Wide(runs - shifted<1>(runs, latests)),
               parts = Wide(rights + (through - own)), wholes = Wide(larger(seen, Sixteen{} + 1));
    add(parts & 0xffffffff, wholes & 0xffffffff, closed);
    add(parts >> 32, wholes >> 32, closed >> 32);
    rights += last_lane(through);
    latests = larger(latests, last_lane(starts));
  }
  right = rights[0];
  latest = latests[0];
  uint64_t highs = 0, lows = 0;
  for (int lane = 0; lane < 8; ++lane) highs += high[lane], lows += low[lane];
  area += (FixedSum{highs} << 32) + lows;
  return i;
}
#endif

// Adds rows to a tally, and returns the area that they settle. `starts_run` is all ones for a row
// that does and 0 otherwise. Leaves in settled[i] the rows seen before the run of row i.
FAIRSEL_INLINE FixedSum add_rows(const int32_t* starts_run, const int32_t* is_right, int count,
                                 AccuracyTally& tally, int32_t* settled) {
  int32_t right = tally.right, latest = tally.settled;
  FixedSum area = 0;
  int i = 0;
#ifdef __AVX512F__
  if (count >= 16) {
    i = add_sixteens(starts_run, is_right, count, tally.seen, right, latest, settled, area);
  }
#endif
#ifdef __AVX2__
  __m256i rights = _mm256_set1_epi32(right), latests = _mm256_set1_epi32(latest);
  const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  const __m256i lanes_before = _mm256_setr_epi32(0, 0, 1, 2, 3, 4, 5, 6);
  __m256i seen = _mm256_add_epi32(_mm256_set1_epi32(tally.seen + i), lanes);
  RatioSums sums;
  for (; i + 8 <= count; i += 8, seen = _mm256_add_epi32(seen, _mm256_set1_epi32(8))) {
    const __m256i own = load_eight(is_right + i), through = running<false>(own);
    const __m256i starts = running<true>(seen & load_eight(starts_run + i));
    const __m256i runs = _mm256_max_epi32(starts, latests);
    const __m256i earlier =
        _mm256_blend_epi32(_mm256_permutevar8x32_epi32(runs, lanes_before), latests, 1);
    const __m256i closed = _mm256_sub_epi32(runs, earlier);
    const __m256i parts = _mm256_add_epi32(rights, _mm256_sub_epi32(through, own));
    const __m256i wholes = _mm256_max_epi32(seen, _mm256_set1_epi32(1));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(settled + i), runs);
    sums.add(_mm256_castsi256_si128(parts), _mm256_castsi256_si128(wholes),
             _mm256_castsi256_si128(closed));
    sums.add(_mm256_extracti128_si256(parts, 1), _mm256_extracti128_si256(wholes, 1),
             _mm256_extracti128_si256(closed, 1));
    rights = _mm256_add_epi32(rights, last_lane(through));
    latests = _mm256_max_epi32(latests, last_lane(starts));
  }
  right = _mm256_extract_epi32(rights, 0);
  latest = _mm256_extract_epi32(latests, 0);
  area += sums.total();
#endif
  for (; i < count; ++i) {
    const int32_t run = settled[i] = greater(latest, (tally.seen + i) & starts_run[i]);
    area += weighted(fixed_ratio(right, tally.seen + i), run - latest);
    right += is_right[i];
    latest = run;
  }
  tally = {tally.seen + count, right, latest, tally.run};
  return area;
}

// Copies the entries of one group to `out`, which has room for `count`, and returns their number.
FAIRSEL_INLINE int keep_group(const uint32_t* entries, const uint32_t* groups, int count,
                              uint32_t group, uint32_t* out) {
  int i = 0, kept = 0;
#ifdef __AVX512F__
  for (; i + 16 <= count; i += 16) {
    const __mmask16 members =
        _mm512_cmpeq_epi32_mask(__m512i(load(groups + i)), _mm512_set1_epi32(group));
    _mm512_storeu_si512(out + kept,
                        _mm512_maskz_compress_epi32(members, __m512i(load(entries + i))));
    kept += __builtin_popcount(members);
  }
#endif
#ifdef __AVX2__
  for (; i + 8 <= count; i += 8) {
    const __m256i members = _mm256_cmpeq_epi32(load_eight(groups + i), _mm256_set1_epi32(group));
    const int mask = _mm256_movemask_ps(_mm256_castsi256_ps(members));
    const __m256i order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(kSetLanes.of[mask]));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + kept),
                        _mm256_permutevar8x32_epi32(load_eight(entries + i), order));
    kept += __builtin_popcount(mask);
  }
#endif
  for (; i < count; ++i) {
    out[kept] = entries[i];
    kept += groups[i] == group;
  }
  return kept;
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
