// The loops over ranked rows: the scans' jobs, and the tallies.
#include "cpu/isa/block_scan.h"
#include "cpu/isa/loops.h"
#include "cpu/isa/vector.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

// See Note [Draws in lanes].
struct VectorLanes {
  using Real = Vector<double>;
  using Words = Vector<uint32_t, kVectorBytes / 2>;
  FAIRSEL_INLINE static Real to_real(Words counts) {
    return __builtin_convertvector(reinterpret_cast<Vector<int32_t, kVectorBytes / 2>>(counts),
                                   Real);
  }
};

template <typename Job>
__attribute__((flatten)) void run_item(const ScanTasks<typename Job::Input>& tasks, ScanStep step,
                                       int64_t item) {
  RunScan<Job>(tasks, item).run(step);
}

template <typename Job>
__attribute__((flatten)) void run_in_blocks(const ScanTasks<typename Job::Input>& tasks,
                                            ScanStep step, int64_t item) {
  const bool can_list = tasks.batches == 1 && Members::can_list(tasks.input.rows);
  if (can_list && step == ScanStep::kCount) return BlockScan<Job>(tasks, item).count();
  if (can_list && step == ScanStep::kScan) return BlockScan<Job>(tasks, item).scan();
  RunScan<Job>(tasks, item).run(step);
}

// A row goes to one of `kCopies` tables in turn.
template <int kCopies>
FAIRSEL_INLINE void add_rows_to(RowTally tally, RowRange range, double* tables) {
  const RankedRows& rows = tally.rows;
  const uint32_t size = tally.table_size(), kinds = tally.kinds;
  for (int64_t begin = range.begin; begin < range.end; begin += kBlockRows) {
    const int count = lesser<int64_t>(kBlockRows, range.end - begin);
    uint32_t cells[kBlockRows];
    double weights[kBlockRows];
    for (int i = 0; i < count; ++i) cells[i] = i % kCopies * size + tally.cell_of(begin + i);
    for (int i = 0; i < count; ++i) weights[i] = rows.weight(begin + i);
    const auto add = [&](int i, int64_t group) { tables[cells[i] + group * kinds] += weights[i]; };
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) add(i, rows.num_groups);
    if (Members::can_list(rows)) {
      const Members members(rows, begin, count);
      const int listed = members.size();
#pragma GCC unroll 4
      for (int m = 0; m < listed; ++m) add(members.row(m), members.group(m));
    } else {
      rows.add_to_groups(begin, begin + count, [&](int64_t row) { return row - begin; }, add);
    }
  }
}

__attribute__((flatten)) void add_rows(const RowTally& tally, RowRange range, double* table) {
  // Where the same few cells recur, copies keep an addition from waiting for the last.
  constexpr int kCopies = 8, kFewCells = 256;
  const int64_t size = tally.table_size();
  if (size > kFewCells || range.end - range.begin < kCopies * kFewCells) {
    return add_rows_to<1>(tally, range, table);
  }
  double copies[kCopies * kFewCells] = {};
  add_rows_to<kCopies>(tally, range, copies);
  for (int copy = 0; copy < kCopies; ++copy) {
    for (int64_t cell = 0; cell < size; ++cell) table[cell] += copies[copy * size + cell];
  }
}

__attribute__((flatten)) void add_windows(const WindowTally& given, RowRange range, double* table) {
  WindowTally tally = given;
  constexpr int kChunk = 256;
  for (int64_t first = 0; first < tally.width; first += kChunk) {
    const int count = lesser<int64_t>(kChunk, tally.width - first);
    for (int64_t row = range.begin; row < range.end; ++row) {
      const uint8_t* const window = tally.window(row) + first;
      const double weight = tally.rows.weight(row);
      double* __restrict const all = table + tally.rows.num_groups * tally.width + first;
      double terms[kChunk];
      for (int i = 0; i < count; ++i) all[i] += terms[i] = weight * window[i];
      tally.rows.for_each_group(row, [&](int64_t group) {
        double* const own = table + group * tally.width + first;
        for (int i = 0; i < count; ++i) own[i] += terms[i];
      });
    }
  }
}

}  // namespace

void add_ranked_loops(Loops& loops) {
  loops.ranked = {kLanes<double>,
                  run_item<AreasJob<VectorLanes, true>>,
                  run_in_blocks<AreasJob<OneLane, false>>,
                  run_in_blocks<PairsJob>,
                  run_in_blocks<RiskJob>,
                  run_in_blocks<PositivesJob>,
                  add_rows,
                  add_windows};
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
