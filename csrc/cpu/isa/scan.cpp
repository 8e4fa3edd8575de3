// The scan of sorted rows for both areas. Which way a row goes is as good as random, so the loops
// choose by arithmetic rather than by branches. See Note [Ties in one pass].
#include "cpu/isa/loops.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

constexpr int kBlockRows = 512;

// Brings the gap's area up to the last of the positives, and returns where that one's run starts.
int32_t add_positives(const Positive* positives, int count, int32_t from, SegmentScan& scan) {
  Extremes* const tree = scan.tree;
  FixedSum area = 0;
  for (int i = 0; i < count; ++i) {
    const auto [run, tag] = positives[i];
    const int64_t group = tag / kOutcomes;
    if (group == scan.unknown_group) continue;
    area += weighted(tree[1].gap(), run - from);
    from = run;

    PrecisionTally& tally = scan.precision[group];
    tally.positives += 1;
    tally.right += tag & kRight;
    if (tally.positives == scan.min_count) scan.defined_from[group] = run;
    Extremes extremes = Extremes::of(tally.precision(scan.min_count));
    for (int64_t node = scan.leaves + group; node > 1; node /= 2) {
      tree[node] = extremes;
      extremes = extremes.with(tree[node ^ 1]);
    }
    tree[1] = extremes;
  }
  scan.gap_area += area;
  return from;
}

template <typename Record>
void scan_segment(const Record* sorted, SegmentScan& scan) {
  if (scan.begin == scan.end) return;
  AccuracyTally* const tallies = scan.accuracy;
  FixedSum* const group_areas = scan.group_areas;
  auto key = sorted[scan.begin].key();
  int32_t run = scan.begin, right = scan.right_before, gap_from = scan.begin;

  for (int64_t begin = scan.begin; begin < scan.end; begin += kBlockRows) {
    const int count = lesser<int64_t>(kBlockRows, scan.end - begin);
    const Record* records = sorted + begin;
    const int32_t first = begin;

    // runs[i + 1] is where the run of row i starts, and runs[0] is that of the row before.
    int32_t runs[kBlockRows + 1], rights[kBlockRows];
    Positive positives[kBlockRows];
    int num_positives = 0;
    runs[0] = run;
    for (int i = 0; i < count; ++i) {
      const uint32_t tag = records[i].tag();
      run = greater(run, (first + i) & mask_if(records[i].key() != key));
      key = records[i].key();
      runs[i + 1] = run;
      rights[i] = right;
      right += tag & kRight;
      positives[num_positives] = {run, tag};
      num_positives += tag / kPositive & 1;
    }

    // Split in two halves, each term's product with its weight vectorises.
    uint64_t high = 0, low = 0;
    for (int i = 0; i < count; ++i) {
      const uint64_t accuracy = fixed_ratio(rights[i], first + i);
      const uint32_t settled = runs[i + 1] - runs[i];
      high += uint64_t{static_cast<uint32_t>(accuracy >> 32)} * settled;
      low += uint64_t{static_cast<uint32_t>(accuracy)} * settled;
    }
    scan.accuracy_area += (FixedSum{high} << 32) + low;

    for (int i = 0; i < count; ++i) {
      const uint32_t tag = records[i].tag();
      group_areas[tag / kOutcomes] += tallies[tag / kOutcomes].add_row(runs[i + 1], tag);
    }

    gap_from = add_positives(positives, num_positives, gap_from, scan);
  }
  scan.accuracy_area += weighted(fixed_ratio(right, scan.end), scan.end - run);
  scan.gap_area += weighted(scan.tree[1].gap(), scan.end - gap_from);
}

}  // namespace

void add_scan_loops(Loops& loops) {
  loops.narrow.scan = scan_segment<NarrowRecord>;
  loops.wide.scan = scan_segment<WideRecord>;
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
