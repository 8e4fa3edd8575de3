// The scan of sorted rows for both areas. The overall accuracy takes the rows a block at a time.
// Each row also waits in its group's queue, so that groups go through the same vector loops, a full
// queue at a time. See Note [Ties in one pass].
#include "cpu/isa/loops.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

constexpr int kFewGroups = 4;

// Adds rows to a tally, and returns the area that they settle. `starts_run` is all ones for a row
// that does and 0 otherwise. Leaves in settled[i + 1] the rows seen before the run of row i.
FAIRSEL_INLINE FixedSum add_rows(const int32_t* __restrict starts_run,
                                 const int32_t* __restrict is_right, int count,
                                 AccuracyTally& tally, int32_t* __restrict settled) {
  const int32_t seen = tally.seen;
  int32_t right = tally.right, latest = settled[0] = tally.settled;
  int32_t rights_before[kScanRows];
#pragma omp simd reduction(inscan, + : right)
  for (int i = 0; i < count; ++i) {
    rights_before[i] = right;
#pragma omp scan exclusive(right)
    right += is_right[i];
  }
#pragma omp simd reduction(inscan, max : latest)
  for (int i = 0; i < count; ++i) {
    const int32_t start = (seen + i) & starts_run[i];
    latest = start > latest ? start : latest;
#pragma omp scan inclusive(latest)
    settled[i + 1] = latest;
  }
  // Split in two halves, each term's product with its weight vectorises.
  uint64_t high = 0, low = 0;
  for (int i = 0; i < count; ++i) {
    const uint64_t accuracy = fixed_ratio(rights_before[i], seen + i);
    const uint32_t closed = settled[i + 1] - settled[i];
    high += uint64_t{static_cast<uint32_t>(accuracy >> 32)} * closed;
    low += uint64_t{static_cast<uint32_t>(accuracy)} * closed;
  }
  tally = {seen + count, right, latest, tally.run};
  return (FixedSum{high} << 32) + low;
}

// A queued row is twice the start of its run, plus 1 if it is right.
void empty_queue(const SegmentScan& scan, int64_t group) {
  const uint32_t* queue = scan.queues + group * scan.queue_rows;
  const int count = scan.queued[group];
  if (count == 0) return;
  AccuracyTally& tally = scan.accuracy[group];
  int32_t starts_run[kScanRows], is_right[kScanRows], settled[kScanRows + 1];
  starts_run[0] = mask_if(static_cast<int32_t>(queue[0] / 2) != tally.run);
  for (int i = 1; i < count; ++i) starts_run[i] = mask_if(queue[i] / 2 != queue[i - 1] / 2);
  for (int i = 0; i < count; ++i) is_right[i] = queue[i] & 1;
  tally.run = queue[count - 1] / 2;
  scan.group_areas[group] += add_rows(starts_run, is_right, count, tally, settled);
  scan.queued[group] = 0;
}

void queue_rows(const uint32_t* tags, const int32_t* runs, int count, const SegmentScan& scan) {
  uint32_t groups[kScanRows], entries[kScanRows];
  for (int i = 0; i < count; ++i) {
    groups[i] = tags[i] / kOutcomes;
    entries[i] = static_cast<uint32_t>(runs[i]) * 2 + (tags[i] & kRight);
  }
  uint32_t *const queues = scan.queues, *const queued = scan.queued;
  const uint64_t capacity = scan.queue_rows;
  if (scan.groups <= kFewGroups && capacity == kScanRows) {
    // Below, each row would wait for the last one's count to come back from memory. A pass for each
    // group keeps the count in a register.
    for (uint32_t group = 0; group < scan.groups; ++group) {
      uint32_t* end = queues + group * capacity;
      int32_t is_member[kScanRows];
      for (int i = 0; i < count; ++i) is_member[i] = groups[i] == group;
#pragma GCC unroll 8
      for (int i = 0; i < count; ++i) {
        *end = entries[i];
        end += is_member[i];
      }
      queued[group] = end - (queues + group * capacity);
      empty_queue(scan, group);
    }
    return;
  }
#pragma GCC unroll 4
  for (int i = 0; i < count; ++i) {
    const uint32_t group = groups[i], place = queued[group]++;
    queues[group * capacity + place] = entries[i];
    if (place + 1 == capacity) empty_queue(scan, group);
  }
}

// Brings the gap's area up to the last positive of the rows, and returns where its run starts.
int32_t add_positives(const uint32_t* tags, const int32_t* runs, int count, int32_t from,
                      SegmentScan& scan) {
  Extremes* const tree = scan.tree;
  FixedSum area = 0;
  for (int first = 0; first < count; first += 32) {
    uint32_t positives = 0;
    for (int i = 0; i < lesser(32, count - first); ++i) {
      positives |= (tags[first + i] / kPositive & 1) << i;
    }
    for (; positives; positives &= positives - 1) {
      const int i = first + __builtin_ctz(positives);
      const int64_t group = tags[i] / kOutcomes;
      if (group == scan.unknown_group) continue;
      area += weighted(tree[1].gap(), runs[i] - from);
      from = runs[i];

      PrecisionTally& tally = scan.precision[group];
      tally.positives += 1;
      tally.right += tags[i] & kRight;
      if (tally.positives == scan.min_count) scan.defined_from[group] = from;
      Extremes extremes = Extremes::of(tally.precision(scan.min_count));
      for (uint64_t node = scan.leaves + group; node > 1; node /= 2) {
        tree[node] = extremes;
        extremes = extremes.with(tree[node ^ 1]);
      }
      tree[1] = extremes;
    }
  }
  scan.gap_area += area;
  return from;
}

template <typename Record>
void scan_segment(const Record* sorted, SegmentScan& scan) {
  AccuracyTally overall{scan.begin, scan.right_before, scan.begin, 0};
  int32_t gap_from = scan.begin;
  for (int64_t begin = scan.begin; begin < scan.end; begin += kScanRows) {
    const int count = lesser<int64_t>(kScanRows, scan.end - begin);
    const Record* records = sorted + begin;
    int32_t starts_run[kScanRows], is_right[kScanRows], runs[kScanRows + 1];
    typename Record::Key keys[kScanRows + 1];
    uint32_t tags[kScanRows];
    keys[0] = records[begin > 0 ? -1 : 0].key();
    for (int i = 0; i < count; ++i) {
      keys[i + 1] = records[i].key();
      tags[i] = records[i].tag();
      is_right[i] = tags[i] & kRight;
    }
    for (int i = 0; i < count; ++i) starts_run[i] = mask_if(keys[i + 1] != keys[i]);
    scan.accuracy_area += add_rows(starts_run, is_right, count, overall, runs);
    queue_rows(tags, runs + 1, count, scan);
    gap_from = add_positives(tags, runs + 1, count, gap_from, scan);
  }
  scan.accuracy_area += overall.pending_area();
  scan.gap_area += weighted(scan.tree[1].gap(), scan.end - gap_from);
  for (int64_t group = 0; group < scan.groups; ++group) {
    empty_queue(scan, group);
    scan.group_areas[group] += scan.accuracy[group].pending_area();
  }
}

}  // namespace

void add_scan_loops(Loops& loops) {
  loops.narrow.scan = scan_segment<NarrowRecord>;
  loops.wide.scan = scan_segment<WideRecord>;
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
