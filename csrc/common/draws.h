// Note [Draws without state]
// A random number here is a hash of the seed, the draw and the row. So a draw is the same on any
// device and thread count, in chunks of any size, and for two models that rank the rows
// differently.
#pragma once

#include <math.h>

#include "common/scalars.h"

namespace fairsel {

// Element `index` of the SplitMix64 sequence that starts at `seed`.
FAIRSEL_INLINE uint64_t random_word(uint64_t seed, uint64_t index) {
  uint64_t word = seed + (index + 1) * 0x9e3779b97f4a7c15u;
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9u;
  word = (word ^ word >> 27) * 0x94d049bb133111ebu;
  return word ^ word >> 31;
}

// How often each of some resamples holds a row: Poisson with mean 1, so that no row depends on
// another. Words is uint32_t, or a vector of them.
template <typename Words>
FAIRSEL_INLINE Words copies_of_row(uint64_t row_key, Words draws) {
  Words word = static_cast<uint32_t>(row_key) + draws * 0x9e3779b9u;
  word = (word ^ word >> 16) * 0x85ebca6bu;
  word = ((word ^ word >> 13) + static_cast<uint32_t>(row_key >> 32)) * 0xc2b2ae35u;
  word = (word ^ word >> 16) >> 1;
  // 2^31 P(copies > k), for k from 0 until it rounds to nothing.
  constexpr uint32_t kTails[] = {1357468564, 567453479, 172445937, 40776756, 7859461, 1276002,
                                 178759,     22010,     2416,      239,      22,      2};
  Words copies{};
  for (const uint32_t tail : kTails) copies += (word - tail) >> 31;
  return copies;
}

constexpr int64_t kShortBlock = 4096;

// One block of rows in one draw.
struct ShuffledBlock {
  int64_t begin;
  int64_t end;
  uint64_t key;
  int32_t* out;

  FAIRSEL_INLINE bool is_short() const { return end - begin <= kShortBlock; }

  // Fisher and Yates's shuffle, from the inside out. Each swap waits for the one before.
  FAIRSEL_INLINE void swap_all() const {
    for (int64_t row = begin; row < end; ++row) {
      const unsigned __int128 word = random_word(key, row);
      const int64_t place = begin + static_cast<int64_t>(word * (row - begin + 1) >> 64);
      out[row] = place < row ? out[place] : 0;
      out[place] = static_cast<int32_t>(row);
    }
  }

  // For long blocks, as ties make: a Feistel network on a square of places that holds the block,
  // repeated until it lands inside. No row waits for another, so any rows can be done alone.
  FAIRSEL_INLINE void encipher(int64_t first, int64_t last) const {
    const uint32_t size = end - begin, side = sqrt(size - 1.0) + 1;
    const uint64_t block_key = random_word(key, begin);
    for (int64_t row = first; row < last; ++row) {
      uint32_t place = row - begin;
      do {
        uint32_t across = place % side, down = place / side;
        // After only four rounds, neighbours would stay neighbours half as often again as by
        // chance.
        for (uint64_t round = 0; round < 6; ++round) {
          const uint32_t moved =
              across + ((random_word(block_key, 6 * down + round) >> 32) * side >> 32);
          across = down;
          down = lesser(moved, moved - side);  // The second wraps around unless it is in range.
        }
        place = down * side + across;
      } while (place >= size);
      out[row] = static_cast<int32_t>(begin + place);
    }
  }
};

// Blocks of neighbouring rows, each shuffled within itself once for each draw.
struct BlockShuffle {
  int64_t rows;
  int64_t blocks;
  const int64_t* starts;  // [blocks + 1], rising from 0 to rows.
  uint64_t seed;
  int64_t first_draw;
  int64_t draws;
  int32_t* sources;  // [draws, rows]: the row that each place gets.

  FAIRSEL_INLINE ShuffledBlock block(int64_t draw, int64_t index) const {
    return {greater<int64_t>(starts[index], 0), lesser(starts[index + 1], rows),
            random_word(~seed, first_draw + draw), sources + draw * rows};
  }
};

}  // namespace fairsel
