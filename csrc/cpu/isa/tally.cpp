// Adds ranked rows to the table of their step. With plain groups, the last line takes only the rows
// of no group, and cpu/tally.cpp adds the other lines to it afterwards.
#include "cpu/isa/lists.h"
#include "cpu/isa/loops.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

// Counts the rows of one kind for 32 identities at once. Each identity has four bits of a lane to
// be counted in, which is enough for 15 vectors.
FAIRSEL_INLINE void count_members(const RowTally& tally, RowRange range, uint32_t kind,
                                  double* table) {
  using Words = Vector<uint32_t>;
  constexpr int kSize = kLanes<uint32_t>;
  const RankedRows& rows = tally.rows;
  Words totals[32] = {};
  for (int64_t begin = range.begin; begin < range.end; begin += 15 * kSize) {
    const int count = lesser<int64_t>(15 * kSize, range.end - begin);
    const uint32_t* __restrict const words = rows.words_of(begin);
    uint32_t own[15 * kSize];
    for (int i = 0; i < count; ++i) {
      own[i] = words[i] & mask_if(uint32_t(tally.kind_of(begin + i)) == kind);
    }
    for (int i = count; i < 15 * kSize; ++i) own[i] = 0;
    Words sums[4] = {};
    for (int i = 0; i < 15 * kSize; i += kSize) {
      for (int bit = 0; bit < 4; ++bit) sums[bit] += load(own + i) >> bit & 0x11111111;
    }
#pragma GCC unroll 32
    for (int bit = 0; bit < 32; ++bit) totals[bit] += sums[bit % 4] >> (bit & 28) & 15;
  }
  for (int64_t bit = 0; bit < rows.num_groups; ++bit) {
    uint32_t total = 0;
    for (int lane = 0; lane < kSize; ++lane) total += totals[bit][lane];
    table[bit * tally.kinds + kind] += total;
  }
}

// For rows with no weights or buckets. It declines where there are too many groups.
FAIRSEL_INLINE bool count_in_vectors(RowTally tally, RowRange range, double* table) {
  const RankedRows& rows = tally.rows;
  const uint8_t kinds = tally.kinds;
  if (rows.has_plain_groups()) {
    if (rows.groups.dtype != Dtype::kInt8 || tally.table_size() > kFewCodes) return false;
    count_codes(range, tally.table_size(), table, [&](int64_t begin, int count, uint8_t* codes) {
      const uint8_t *const ids = static_cast<const uint8_t*>(rows.groups.data) + begin,
                           *const flags = rows.flags + begin, none = rows.num_groups;
      for (int i = 0; i < count; ++i) {
        codes[i] = lesser(ids[i], none) * kinds + (flags[i] & (kinds - 1));
      }
    });
    return true;
  }
  if (rows.words > 1) return false;
  constexpr int64_t kCachedRows = 64 * 15 * 16;
  for (int64_t first = range.begin; first < range.end; first += kCachedRows) {
    const RowRange part{first, lesser(first + kCachedRows, range.end)};
    int32_t found[kMostKinds] = {};
    count_codes(part, kinds, found, [&](int64_t begin, int count, uint8_t* codes) {
      const uint8_t* const flags = rows.flags + begin;
      for (int i = 0; i < count; ++i) codes[i] = flags[i] & (kinds - 1);
    });
    for (uint32_t kind = 0; kind < kinds; ++kind) {
      table[rows.num_groups * kinds + kind] += found[kind];
      if (found[kind] && rows.groups.data) count_members(tally, part, kind, table);
    }
  }
  return true;
}

// A row goes to one of `kCopies` tables in turn.
template <int kCopies, typename Cell>
FAIRSEL_INLINE void add_rows_to(RowTally tally, RowRange range, Cell* tables) {
  const RankedRows& rows = tally.rows;
  const uint32_t size = tally.table_size(), kinds = tally.kinds;
  for (int64_t begin = range.begin; begin < range.end; begin += kBlockRows) {
    const int count = lesser<int64_t>(kBlockRows, range.end - begin);
    uint32_t cells[kBlockRows], groups[kBlockRows];
    double weights[kBlockRows];
    if (tally.units) {
      for (int i = 0; i < count; ++i) cells[i] = tally.cell_of(begin + i);
    } else {
      for (int i = 0; i < count; ++i) cells[i] = i % kCopies * size + tally.kind_of(begin + i);
    }
    constexpr bool kWeighs = sizeof(Cell) == sizeof(double);
    if (kWeighs) read_weights(rows, begin, count, weights);
    const auto add = [&](int i, uint32_t cell) { tables[cell] += kWeighs ? weights[i] : 1; };
    if (rows.has_plain_groups()) {
      read_groups(rows, begin, count, groups);
    } else {
      for_each_member(rows, begin, count,
                      [&](int i, uint32_t group) { add(i, cells[i] + group * kinds); });
      for (int i = 0; i < count; ++i) groups[i] = rows.num_groups;
    }
    for (int i = 0; i < count; ++i) cells[i] += groups[i] * kinds;
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) add(i, cells[i]);
  }
}

// Where the same few cells recur, copies keep an addition from waiting for the last.
constexpr int kCopies = 8, kFewCells = 256;

template <typename Cell>
FAIRSEL_INLINE void add_rows_in_copies(const RowTally& tally, RowRange range, double* table) {
  Cell copies[kCopies * kFewCells] = {};
  add_rows_to<kCopies>(tally, range, copies);
  for (int64_t copy = 0, size = tally.table_size(); copy < kCopies; ++copy) {
    for (int64_t cell = 0; cell < size; ++cell) table[cell] += copies[copy * size + cell];
  }
}

__attribute__((flatten)) void add_rows(const RowTally& tally, RowRange range, double* table) {
  const RankedRows& rows = tally.rows;
  const int64_t size = range.end - range.begin;
  if (size >= kBlockRows && !rows.weights && !tally.units &&
      count_in_vectors(tally, range, table)) {
    return;
  }
  if (size < kCopies * kFewCells || tally.table_size() > kFewCells) {
    add_rows_to<1>(tally, range, table);
  } else if (rows.weights) {
    add_rows_in_copies<double>(tally, range, table);
  } else {
    add_rows_in_copies<uint32_t>(tally, range, table);
  }
}

// Adds `count` values of each row's window, from `first` on, to lines that lie `stride` apart.
template <typename Cell>
FAIRSEL_INLINE void add_windows_to(WindowTally tally, RowRange range, int64_t first, int count,
                                   Cell* lines, int64_t stride) {
  const RankedRows& rows = tally.rows;
  for (int64_t begin = range.begin; begin < range.end; begin += kBlockRows) {
    const int size = lesser<int64_t>(kBlockRows, range.end - begin);
    const auto add = [&](int i, int64_t group) {
      const uint8_t* __restrict const window = tally.window(begin + i) + first;
      Cell* __restrict const line = lines + group * stride;
      const Cell weight = sizeof(Cell) == sizeof(double) ? rows.weight(begin + i) : 1;
      for (int at = 0; at < count; ++at) line[at] += weight * window[at];
    };
    for_each_member(rows, begin, size, add);
    for (int i = 0; i < size && !rows.has_plain_groups(); ++i) add(i, rows.num_groups);
  }
}

__attribute__((flatten)) void add_windows(const WindowTally& tally, RowRange range, double* table) {
  // Without weights, 16 bits hold the sums of this many rows, and a vector takes four times as
  // many.
  constexpr int kWidth = 256, kLines = 64, kRows = 1 << 16;
  const int64_t lines = tally.rows.num_groups + 1;
  for (int64_t first = 0; first < tally.width; first += kWidth) {
    const int count = lesser<int64_t>(kWidth, tally.width - first);
    if (tally.rows.weights || lines > kLines) {
      add_windows_to(tally, range, first, count, table + first, tally.width);
      continue;
    }
    for (int64_t begin = range.begin; begin < range.end; begin += kRows - 1) {
      alignas(64) uint16_t sums[kLines * kWidth];
      memset(sums, 0, lines * kWidth * sizeof(*sums));
      add_windows_to(tally, {begin, lesser(begin + kRows - 1, range.end)}, first, count, sums,
                     kWidth);
      for (int64_t line = 0; line < lines; ++line) {
        double* const out = table + line * tally.width + first;
        for (int at = 0; at < count; ++at) out[at] += sums[line * kWidth + at];
      }
    }
  }
}

}  // namespace

void add_tally_loops(Loops& loops) {
  loops.ranked.add_rows = add_rows;
  loops.ranked.add_windows = add_windows;
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
