// Sorts rows that fit in cache by their keys.
//
// Note [Sorting words]
// Within a bucket the keys differ only in their low bits. So each row becomes one 32-bit word: its
// key less the lowest, above its tag if that fits, or else above its place in the bucket. Words
// sort much faster than records do. If some bits of the key must be dropped to make room, the few
// rows that this leaves out of order are sorted afterwards.
#include "cpu/isa/loops.h"
#include "cpu/isa/sort_words.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

constexpr int kInsertionSize = 16;

FAIRSEL_INLINE void counts_to_offsets(uint32_t* counts, uint32_t size) {
  for (uint32_t digit = 0, offset = 0; digit < size; ++digit) {
    const uint32_t count = counts[digit];
    counts[digit] = offset;
    offset += count;
  }
}

#ifdef __AVX512F__
FAIRSEL_INLINE int most_key_bits(int /*size*/) { return 32; }

// Sorts by the bits from `first_bit` up, at least. No word passes `highest`.
FAIRSEL_INLINE void sort_by_top(uint32_t* words, uint32_t* spare, int size, int /*first_bit*/,
                                uint32_t highest) {
  sort_words(words, spare, words, size, 0, highest);
}
#else
constexpr int kMaxDigitBits = 11;

// Two digits, each with no more values than there are words.
FAIRSEL_INLINE int most_key_bits(int size) {
  return 2 * lesser(bit_width(size) - 1, kMaxDigitBits);
}

// Moves each word to the next place for its digit. Reading four places before writing to any lets
// the writes overlap.
void place(const uint32_t* from, int size, uint32_t* next, int shift, uint32_t mask, uint32_t* to) {
  int i = 0;
  for (; i + 4 <= size; i += 4) {
    const uint32_t words[4] = {from[i], from[i + 1], from[i + 2], from[i + 3]};
    uint32_t places[4];
    for (int w = 0; w < 4; ++w) places[w] = next[words[w] >> shift & mask]++;
    for (int w = 0; w < 4; ++w) to[places[w]] = words[w];
  }
  for (; i < size; ++i) to[next[from[i] >> shift & mask]++] = from[i];
}

void sort_by_top(uint32_t* words, uint32_t* spare, int size, int first_bit, uint32_t highest) {
  const int low_bits = (bit_width(highest) - first_bit) / 2, middle = first_bit + low_bits;
  const uint32_t mask = (1u << low_bits) - 1, highs = (highest >> middle) + 1;
  uint32_t low[1 << kMaxDigitBits], high[1 << kMaxDigitBits];
  memset(low, 0, (mask + 1) * sizeof(*low));
  memset(high, 0, highs * sizeof(*high));
#pragma GCC unroll 4
  for (int i = 0; i < size; ++i) {
    const uint32_t word = words[i];
    ++low[word >> first_bit & mask];
    ++high[word >> middle];
  }
  counts_to_offsets(low, mask + 1);
  counts_to_offsets(high, highs);
  place(words, size, low, first_bit, mask, spare);
  place(spare, size, high, middle, ~0u, words);
}
#endif

template <typename Record>
struct BucketSorter {
  using Key = typename Record::Key;
  using Rows = Columns<Record>;
  SortSpace<Key> space;

  void sort(Rows rows, int64_t size) const {
    if (size <= kInsertionSize) return insertion_sort(rows, size);
    Key lowest = rows.keys[0], highest = lowest;
    uint32_t any_tag = 0;
    for (int64_t i = 0; i < size; ++i) {
      lowest = lesser(lowest, rows.keys[i]);
      highest = greater(highest, rows.keys[i]);
      any_tag |= rows.tags[i];
    }
    const int bits = bit_width(highest - lowest);
    if (bits == 0) return;
    if (size > kSortedRows) return split_in_place(rows, size, lowest, greater(bits - 8, 0));

    const bool tags_fit = bits <= lesser(32 - bit_width(any_tag), most_key_bits(size));
    const int low_bits = bit_width(tags_fit ? any_tag : size - 1);
    const int shift = greater(bits - lesser(32 - low_bits, most_key_bits(size)), 0);
    const uint32_t mask = (1u << low_bits) - 1;
    uint32_t* __restrict const words = space.words;
    for (uint32_t i = 0, end = size; i < end; ++i) {
      const uint32_t offset = (rows.keys[i] - lowest) >> shift;
      words[i] = offset << low_bits | (tags_fit ? rows.tags[i] : i);
    }
    const uint32_t last = (highest - lowest) >> shift;
    sort_by_top(words, space.spare, size, low_bits, last << low_bits | mask);

    if (tags_fit) {
      for (int64_t i = 0; i < size; ++i) rows.tags[i] = words[i] & mask;
    } else {
      reorder(rows.tags, size, mask, space.spare);
    }
    if (shift == 0) {
      for (int64_t i = 0; i < size; ++i) rows.keys[i] = lowest + (words[i] >> low_bits);
    } else {
      reorder(rows.keys, size, mask, space.keys);
      sort_leftovers(rows, size, lowest, shift);
    }
  }

  template <typename T>
  void reorder(T* __restrict values, int size, uint32_t mask, T* __restrict copy) const {
    const uint32_t* __restrict const words = space.words;
    memcpy(copy, values, size * sizeof(T));
#pragma GCC unroll 8
    for (int i = 0; i < size; ++i) values[i] = copy[words[i] & mask];
  }

  static void insertion_sort(Rows rows, int64_t size) {
    for (int64_t i = 1; i < size; ++i) {
      const Record record = rows[i];
      int64_t at = i;
      for (; at > 0 && record.key() < rows.keys[at - 1]; --at) put(rows, at, rows[at - 1]);
      put(rows, at, record);
    }
  }

  static void put(Rows rows, int64_t at, Record record) {
    rows.keys[at] = record.key();
    rows.tags[at] = record.tag();
  }

  // Sorts each stretch whose keys agree above `shift` but are out of order below it.
  void sort_leftovers(Rows rows, int size, Key lowest, int shift) const {
    const auto prefix = [&](int i) { return (rows.keys[i] - lowest) >> shift; };
    for (int first = 1; first < size; first += 64) {
      uint64_t falls = 0;
      for (uint64_t i = 0, count = lesser(64, size - first); i < count; ++i) {
        falls |= uint64_t{rows.keys[first + i] < rows.keys[first + i - 1]} << i;
      }
      for (; falls; falls &= falls - 1) {
        const int i = first + __builtin_ctzll(falls);
        if (rows.keys[i] >= rows.keys[i - 1]) continue;  // Its stretch has just been sorted.
        int begin = i - 1, end = i + 1;
        while (begin > 0 && prefix(begin - 1) == prefix(i)) --begin;
        while (end < size && prefix(end) == prefix(i)) ++end;
        sort(rows.from(begin), end - begin);
      }
    }
  }

  // Swaps the rows into 256 parts by their top digit, with no spare memory, and sorts each.
  void split_in_place(Rows rows, int64_t size, Key lowest, int shift) const {
    uint32_t next[256] = {}, ends[256];
    for (int64_t i = 0; i < size; ++i) ++next[(rows.keys[i] - lowest) >> shift];
    counts_to_offsets(next, 256);
    memcpy(ends, next + 1, 255 * sizeof(*ends));
    ends[255] = size;
    for (uint32_t digit = 0; digit < 256; ++digit) {
      // Each swap puts one row in its place. Sweeping, rather than following one cycle of swaps,
      // keeps them independent of each other.
      while (next[digit] < ends[digit]) {
        for (uint32_t i = next[digit]; i < ends[digit]; ++i) {
          const Record record = rows[i];
          const uint32_t destination = next[(record.key() - lowest) >> shift]++;
          put(rows, i, rows[destination]);
          put(rows, destination, record);
        }
      }
    }
    for (uint32_t digit = 0, begin = 0; digit < 256; begin = ends[digit++]) {
      sort(rows.from(begin), ends[digit] - begin);
    }
  }
};

template <typename Record>
void sort_bucket(Columns<Record> rows, int64_t size, SortSpace<typename Record::Key> space) {
  BucketSorter<Record>{space}.sort(rows, size);
}

// As `write_rank`, in place, for whole runs.
template <typename Record>
void write_ranks(Columns<Record> rows, int64_t size, uint8_t* __restrict flags) {
  typename Record::Key* __restrict const keys = rows.keys;
  uint32_t* __restrict const tags = rows.tags;
  for (int64_t i = 0; i + 1 < size; ++i) {
    flags[i] = tags[i] % kOutcomes + (keys[i + 1] != keys[i]) * kEndsRun;
  }
  flags[size - 1] = tags[size - 1] % kOutcomes + kEndsRun;
  for (int64_t i = 0; i < size; ++i) {
    tags[i] /= kOutcomes;
    keys[i] ^= key_flip(keys[i]);
  }
}

}  // namespace

void add_sort_loops(Loops& loops) {
  loops.narrow.sort = sort_bucket<NarrowRecord>;
  loops.narrow.write_ranks = write_ranks<NarrowRecord>;
  loops.wide.sort = sort_bucket<WideRecord>;
  loops.wide.write_ranks = write_ranks<WideRecord>;
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
