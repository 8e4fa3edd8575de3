// The scan of sorted rows for both areas. The overall accuracy takes the rows a block at a time.
// Each row also waits in its group's queue, so that groups go through the same vector loops, a full
// queue at a time. See Note [Ties in one pass].
#include "cpu/isa/lists.h"
#include "cpu/isa/loops.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

constexpr int kFewGroups = kVectorBytes < 32 ? 4 : 8;

// A queued row is twice the start of its run, plus 1 if it is right.
void empty_queue(const SegmentScan& scan, int64_t group) {
  const uint32_t* queue = scan.queues + group * scan.queue_rows;
  const int count = scan.queued[group];
  if (count == 0) return;
  AccuracyTally& tally = scan.accuracy[group];
  int32_t starts_run[kScanRows], is_right[kScanRows], settled[kScanRows];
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
      queued[group] = keep_group(entries, groups, count, group, queues + group * capacity);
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
  for (int first = 0; first < count; first += kBlockRows) {
    uint8_t listed[kBlockRows];
    const int size = list_rows(tags + first, kPositive, lesser(kBlockRows, count - first), listed);
    for (int p = 0; p < size; ++p) {
      const int i = first + listed[p];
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

// Returns the block's tags, which are in `buffer` unless the rows have them already.
template <typename Record>
const uint32_t* read_block(Columns<Record> sorted, int64_t begin, int count,
                           int32_t* __restrict starts_run, uint32_t* /*buffer*/) {
  const auto* const keys = sorted.keys + begin;
  starts_run[0] = mask_if(begin > 0 && keys[0] != keys[-1]);
  for (int i = 1; i < count; ++i) starts_run[i] = mask_if(keys[i] != keys[i - 1]);
  return sorted.tags + begin;
}

const uint32_t* read_block(const RankedRows& rows, int64_t begin, int count,
                           int32_t* __restrict starts_run, uint32_t* __restrict buffer) {
  const uint8_t* __restrict const flags = rows.flags + begin;
  starts_run[0] = mask_if(begin > 0 && (flags[-1] & kEndsRun));
  for (int i = 1; i < count; ++i) starts_run[i] = mask_if(flags[i - 1] & kEndsRun);
  read_groups(rows, begin, count, buffer);
  for (int i = 0; i < count; ++i) buffer[i] = buffer[i] * kOutcomes + flags[i] % kOutcomes;
  return buffer;
}

template <typename Sorted>
void scan_segment(Sorted sorted, SegmentScan& scan) {
  AccuracyTally overall{scan.begin, scan.right_before, scan.begin, 0};
  int32_t gap_from = scan.begin;
  for (int64_t begin = scan.begin; begin < scan.end; begin += kScanRows) {
    const int count = lesser<int64_t>(kScanRows, scan.end - begin);
    int32_t starts_run[kScanRows], is_right[kScanRows], runs[kScanRows];
    uint32_t buffer[kScanRows];
    const uint32_t* const tags = read_block(sorted, begin, count, starts_run, buffer);
    for (int i = 0; i < count; ++i) is_right[i] = tags[i] & kRight;
    scan.accuracy_area += add_rows(starts_run, is_right, count, overall, runs);
    queue_rows(tags, runs, count, scan);
    gap_from = add_positives(tags, runs, count, gap_from, scan);
  }
  scan.accuracy_area += overall.pending_area();
  scan.gap_area += weighted(scan.tree[1].gap(), scan.end - gap_from);
  for (int64_t group = 0; group < scan.groups; ++group) {
    empty_queue(scan, group);
    scan.group_areas[group] += scan.accuracy[group].pending_area();
  }
}

void count_tags(const uint32_t* tags, RowRange rows, int64_t num_tags, int32_t* counts) {
  if (rows.end - rows.begin >= kBlockRows && num_tags <= kFewCodes) {
    return count_codes(rows, num_tags, counts, [=](int64_t begin, int count, uint8_t* codes) {
      for (int i = 0; i < count; ++i) codes[i] = tags[begin + i];
    });
  }
  for (int64_t row = rows.begin; row < rows.end; ++row) ++counts[tags[row]];
}

}  // namespace

void add_scan_loops(Loops& loops) {
  loops.count_tags = count_tags;
  loops.narrow.scan = scan_segment<Columns<NarrowRecord>>;
  loops.wide.scan = scan_segment<Columns<WideRecord>>;
  loops.scan_ranked_rows = scan_segment<RankedRows>;
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
