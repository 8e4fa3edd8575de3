// A radix sort by key for records that fit in cache. Tied records end up in no particular order.
#include "cpu/isa/loops.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

constexpr int kInsertionSize = 24;
constexpr int kMaxDigitBits = 11;

void counts_to_offsets(uint32_t* counts, uint32_t size) {
  for (uint32_t digit = 0, offset = 0; digit < size; ++digit) {
    const uint32_t count = counts[digit];
    counts[digit] = offset;
    offset += count;
  }
}

template <typename Record>
struct BucketSorter {
  using Key = typename Record::Key;
  Record* spare;
  int64_t capacity;

  void sort(Record* records, int64_t size) const {
    if (size <= kInsertionSize) return insertion_sort(records, size);
    Key lowest = records[0].key(), highest = lowest;
    for (int64_t i = 1; i < size; ++i) {
      lowest = lesser(lowest, records[i].key());
      highest = greater(highest, records[i].key());
    }
    const int bits = bit_width(highest - lowest);
    if (bits == 0) return;
    if (size > capacity) return split_in_place(records, size, lowest, greater(bits - 8, 0));

    // Two digits tell nearly all the records apart. What they leave tied is sorted afterwards.
    const int digit_bits = lesser(lesser((bits + 1) / 2, bit_width(size) - 1), kMaxDigitBits);
    const int shift = greater(bits - 2 * digit_bits, 0);
    sort_two_digits(records, size, lowest, shift, digit_bits);
    if (shift > 0) sort_leftovers(records, size, lowest, shift);
  }

  static void insertion_sort(Record* records, int64_t size) {
    for (int64_t i = 1; i < size; ++i) {
      const Record record = records[i];
      int64_t at = i;
      for (; at > 0 && record.key() < records[at - 1].key(); --at) records[at] = records[at - 1];
      records[at] = record;
    }
  }

  // Moves each record to the next place for its digit. Reading four places before writing to any
  // lets the writes overlap.
  template <typename DigitOf>
  static void place(const Record* from, int64_t size, uint32_t* next, DigitOf digit_of,
                    Record* to) {
    int64_t i = 0;
    for (; i + 4 <= size; i += 4) {
      const Record records[4] = {from[i], from[i + 1], from[i + 2], from[i + 3]};
      uint32_t places[4];
      for (int r = 0; r < 4; ++r) places[r] = next[digit_of(records[r])]++;
      for (int r = 0; r < 4; ++r) to[places[r]] = records[r];
    }
    for (; i < size; ++i) to[next[digit_of(from[i])]++] = from[i];
  }

  void sort_two_digits(Record* records, int64_t size, Key lowest, int shift, int digit_bits) const {
    const uint32_t digits = 1u << digit_bits;
    const auto low_digit = [=](Record record) {
      return record.offset_from(lowest, shift) & (digits - 1);
    };
    const auto high_digit = [=](Record record) {
      return record.offset_from(lowest, shift + digit_bits);
    };
    uint32_t low[1 << kMaxDigitBits], high[1 << kMaxDigitBits];
    memset(low, 0, digits * sizeof(*low));
    memset(high, 0, digits * sizeof(*high));
#pragma GCC unroll 4
    for (int64_t i = 0; i < size; ++i) {
      const Record record = records[i];
      ++low[low_digit(record)];
      ++high[high_digit(record)];
    }
    counts_to_offsets(low, digits);
    counts_to_offsets(high, digits);
    place(records, size, low, low_digit, spare);
    place(spare, size, high, high_digit, records);
  }

  // Sorts each stretch whose keys agree above `shift` but are out of order below it.
  void sort_leftovers(Record* records, int64_t size, Key lowest, int shift) const {
    const auto prefix = [&](int64_t i) { return records[i].offset_from(lowest, shift); };
    for (int64_t i = 1; i < size; ++i) {
      if (records[i].key() >= records[i - 1].key()) continue;
      int64_t begin = i - 1, end = i + 1;
      while (begin > 0 && prefix(begin - 1) == prefix(i)) --begin;
      while (end < size && prefix(end) == prefix(i)) ++end;
      sort(records + begin, end - begin);
      i = end;
    }
  }

  // Swaps the records into 256 parts by their top digit, with no spare memory, and sorts each.
  void split_in_place(Record* records, int64_t size, Key lowest, int shift) const {
    uint32_t next[256] = {}, ends[256];
    for (int64_t i = 0; i < size; ++i) ++next[records[i].offset_from(lowest, shift)];
    counts_to_offsets(next, 256);
    memcpy(ends, next + 1, 255 * sizeof(*ends));
    ends[255] = size;
    for (uint32_t digit = 0; digit < 256; ++digit) {
      // Each swap puts one record in its place. Sweeping, rather than following one cycle of
      // swaps, keeps them independent of each other.
      while (next[digit] < ends[digit]) {
        for (uint32_t i = next[digit]; i < ends[digit]; ++i) {
          const Record record = records[i];
          Record& destination = records[next[record.offset_from(lowest, shift)]++];
          records[i] = destination;
          destination = record;
        }
      }
    }
    for (uint32_t digit = 0, begin = 0; digit < 256; begin = ends[digit++]) {
      sort(records + begin, ends[digit] - begin);
    }
  }
};

template <typename Record>
void sort_bucket(Record* records, int64_t size, Record* spare, int64_t capacity) {
  BucketSorter<Record>{spare, capacity}.sort(records, size);
}

}  // namespace

void add_sort_loops(Loops& loops) {
  loops.narrow.sort = sort_bucket<NarrowRecord>;
  loops.wide.sort = sort_bucket<WideRecord>;
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
