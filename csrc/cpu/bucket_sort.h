// A radix sort by key for records that fit in cache. Tied records end up in no particular order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace fairsel::cpu {

inline int bit_width(uint64_t value) { return value == 0 ? 0 : 64 - __builtin_clzll(value); }

template <typename Record>
class BucketSorter {
 public:
  // Any number of records can be sorted; more than `capacity` take an extra, slower pass.
  BucketSorter(Record* spare, int64_t capacity) : spare_(spare), capacity_(capacity) {}

  void sort(Record* records, int64_t size) {
    if (size <= kInsertionSize) return insertion_sort(records, size);
    Key lowest = records[0].key(), highest = lowest;
    for (int64_t i = 1; i < size; ++i) {
      lowest = std::min(lowest, records[i].key());
      highest = std::max(highest, records[i].key());
    }
    sort(records, size, lowest, highest);
  }

  // The same, for keys known to lie in [lowest, highest].
  void sort(Record* records, int64_t size, typename Record::Key lowest,
            typename Record::Key highest) {
    const int bits = bit_width(highest - lowest);
    if (size <= kInsertionSize) return insertion_sort(records, size);
    if (bits == 0) return;
    if (size > capacity_) return split_in_place(records, size, lowest, std::max(bits - 8, 0));

    // Two digits tell nearly all the records apart. What they leave tied is sorted afterwards.
    const int digit_bits = std::min({(bits + 1) / 2, bit_width(size) - 1, kMaxDigitBits});
    const int shift = std::max(bits - 2 * digit_bits, 0);
    sort_two_digits(records, size, lowest, shift, digit_bits);
    if (shift > 0) sort_leftovers(records, size, lowest, shift);
  }

 private:
  using Key = typename Record::Key;
  static constexpr int kInsertionSize = 24;
  static constexpr int kMaxDigitBits = 11;

  static void insertion_sort(Record* records, int64_t size) {
    for (int64_t i = 1; i < size; ++i) {
      const Record record = records[i];
      int64_t at = i;
      for (; at > 0 && record.key() < records[at - 1].key(); --at) records[at] = records[at - 1];
      records[at] = record;
    }
  }

  static void counts_to_offsets(uint32_t* counts, uint32_t size) {
    for (uint32_t digit = 0, offset = 0; digit < size; ++digit) {
      offset += std::exchange(counts[digit], offset);
    }
  }

  void sort_two_digits(Record* records, int64_t size, Key lowest, int shift, int digit_bits) {
    const uint32_t digits = 1u << digit_bits, mask = digits - 1;
    const int high_shift = shift + digit_bits;
    uint32_t low[1 << kMaxDigitBits], high[1 << kMaxDigitBits];
    std::fill_n(low, digits, 0);
    std::fill_n(high, digits, 0);
    for (int64_t i = 0; i < size; ++i) {
      const Key key = records[i].key() - lowest;
      ++low[key >> shift & mask];
      ++high[key >> high_shift];
    }
    counts_to_offsets(low, digits);
    counts_to_offsets(high, digits);
    Record* const spare = spare_;
    for (int64_t i = 0; i < size; ++i) {
      const Record record = records[i];
      spare[low[(record.key() - lowest) >> shift & mask]++] = record;
    }
    for (int64_t i = 0; i < size; ++i) {
      const Record record = spare[i];
      records[high[(record.key() - lowest) >> high_shift]++] = record;
    }
  }

  // Sorts each stretch whose keys agree above `shift` but are out of order below it.
  void sort_leftovers(Record* records, int64_t size, Key lowest, int shift) {
    const auto prefix = [&](int64_t i) { return (records[i].key() - lowest) >> shift; };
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
  void split_in_place(Record* records, int64_t size, Key lowest, int shift) {
    const auto digit_of = [&](Record record) { return (record.key() - lowest) >> shift; };
    uint32_t next[256] = {}, ends[256];
    for (int64_t i = 0; i < size; ++i) ++next[digit_of(records[i])];
    counts_to_offsets(next, 256);
    std::copy(next + 1, next + 256, ends);
    ends[255] = size;
    for (uint32_t digit = 0; digit < 256; ++digit) {
      // Each swap puts one record in its place. Sweeping, rather than following one cycle of
      // swaps, keeps them independent of each other.
      while (next[digit] < ends[digit]) {
        for (uint32_t i = next[digit]; i < ends[digit]; ++i) {
          std::swap(records[i], records[next[digit_of(records[i])]++]);
        }
      }
    }
    for (uint32_t digit = 0, begin = 0; digit < 256; begin = ends[digit++]) {
      sort(records + begin, ends[digit] - begin);
    }
  }

  Record* spare_;
  int64_t capacity_;
};

}  // namespace fairsel::cpu
