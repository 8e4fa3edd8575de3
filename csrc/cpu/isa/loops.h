// The hot loops, which are compiled once for each instruction set. Each works on one thread and
// allocates nothing. See Note [Shared inline code] before including anything in this folder.
#pragma once

#include "common/coverage.h"
#include "common/sufficiency.h"
#include "cpu/isa/ranked_loops.h"

namespace fairsel::cpu {

constexpr int kEncodeRows = 1024;  // The most rows that one call encodes.

constexpr int kScanRows = 512;  // The most rows that the scan's vector loops take at a time.

FAIRSEL_INLINE int bit_width(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

// Equal slices of a range of keys. The first and last also take all that lie beyond.
template <typename Key>
struct Bins {
  static constexpr int kBits = 13, kCount = 1 << kBits;
  Key lowest;
  int shift;

  FAIRSEL_INLINE uint32_t of(Key key) const {
    return lesser<Key>((greater(key, lowest) - lowest) >> shift, kCount - 1);
  }
};

// A scan over whole runs of sorted rows. The arrays arrive holding the counts of all earlier rows.
struct SegmentScan {
  int32_t begin;
  int32_t end;
  int32_t right_before;
  int32_t min_count;
  int64_t unknown_group;
  int64_t groups;
  int64_t leaves;
  int64_t queue_rows;         // At most kScanRows.
  uint32_t* queues;           // [groups, queue_rows]
  uint32_t* queued;           // [groups], from 0.
  AccuracyTally* accuracy;    // [groups]
  PrecisionTally* precision;  // [groups]
  Extremes* tree;             // [2 * leaves]
  FixedSum* group_areas;      // [groups], from 0.
  int32_t* defined_from;      // [groups], shared by all segments: only one writes each entry.
  FixedSum accuracy_area;
  FixedSum gap_area;
};

constexpr int64_t kSortedRows = 1 << 16;  // A longer bucket takes an extra, slower pass.

// Each has room for a bucket, or for kSortedRows if that is less.
template <typename Key>
struct SortSpace {
  uint32_t* words;
  uint32_t* spare;
  Key* keys;
};

template <typename Record>
struct CoverageLoops {
  using Key = typename Record::Key;
  void (*encode_keys)(const ScoredRows&, int64_t begin, int count, Key* keys);
  void (*encode_bins)(const ScoredRows&, int64_t begin, int count, Bins<Key>, uint32_t* row_bins);
  // False if a row holds a bad value.
  bool (*encode_records)(const ScoredRows&, int64_t begin, int count, Bins<Key>, uint32_t* row_bins,
                         Columns<Record> records);
  // Up to kSortedRows, tied rows whose tags rise keep their order.
  void (*sort)(Columns<Record> records, int64_t size, SortSpace<Key>);
  // Turns sorted keys into confidences, and tags into the rows' indices and their flags.
  void (*write_ranks)(Columns<Record> sorted, int64_t size, uint8_t* flags);
  void (*scan)(Columns<Record> sorted, SegmentScan&);
};

constexpr int kTileRows = 16;  // The regularizer's forward pass takes this many rows at a time,
constexpr int kStepSlots = 3;  // and this many of their slots.

// Note [Products]
// A row that meets few outputs takes its gradients from each in turn. Where it meets many, a tile
// of rows is multiplied by a block of outputs at a time, which uses each loaded weight for several
// rows. An output that no row of the tile needs is passed over, so a NaN there does no harm.
constexpr int64_t kBlockOutputs = 64;

FAIRSEL_INLINE bool products_pay(const SufficiencyBatch& batch, int64_t heads_met) {
  return heads_met * batch.classes >= 6 && batch.num_groups <= 2 * heads_met;
}

// The groups' outputs and the classifier's lie apart, so no block holds both.
FAIRSEL_INLINE int64_t output_blocks(const SufficiencyBatch& batch) {
  return ceil_div(batch.group_outputs(), kBlockOutputs) +
         (batch.classifies() ? ceil_div(batch.classes, kBlockOutputs) : 0);
}

FAIRSEL_INLINE RowRange output_block(const SufficiencyBatch& batch, int64_t block) {
  const int64_t last = batch.group_outputs(), past = block - ceil_div(last, kBlockOutputs);
  const int64_t begin = past < 0 ? block * kBlockOutputs : last + past * kBlockOutputs;
  return {begin, lesser(begin + kBlockOutputs, past < 0 ? last : batch.outputs())};
}

// The Reals of working memory that each of the regularizer's loops needs: a tile's features, and
// a block of outputs or one step's logits.
FAIRSEL_INLINE int64_t sufficiency_workspace(const SufficiencyBatch& batch) {
  return kTileRows * (batch.width + greater(kBlockOutputs, kStepSlots * batch.classes));
}

// Structs that come by value stay in registers, as no store can change them.
struct SufficiencyLoops {
  // False if a row holds a bad id.
  bool (*forward)(SufficiencyBatch, const Losses&, void* residuals, RowRange, void* workspace,
                  LossSums& sums);
  void (*feature_gradient)(const SufficiencyBatch&, const SufficiencyGradients&, RowRange,
                           void* workspace);
  // Adds the rows' share to `sums`.
  void (*head_gradient)(SufficiencyBatch, SufficiencyGradients, RowRange, void* workspace,
                        Parameters sums);
  void (*feature_gradient_by_products)(const SufficiencyBatch&, const SufficiencyGradients&,
                                       RowRange, void* workspace);
  // Likewise, for one block of outputs.
  void (*head_gradient_by_products)(SufficiencyBatch, SufficiencyGradients, RowRange,
                                    RowRange outputs, void* workspace, Parameters sums);
};

struct Loops {
  CoverageLoops<NarrowRecord> narrow;
  CoverageLoops<WideRecord> wide;
  // Adds the rows' tags to counts[num_tags].
  void (*count_tags)(const uint32_t* tags, RowRange, int64_t num_tags, int32_t* counts);
  void (*scan_ranked_rows)(RankedRows, SegmentScan&);
  RankedLoops ranked;
  SufficiencyLoops sufficiency_float;  // For 16-bit features too.
  SufficiencyLoops sufficiency_double;
};

#ifdef FAIRSEL_ISA
namespace FAIRSEL_ISA {
void add_encode_loops(Loops&);
void add_sort_loops(Loops&);
void add_scan_loops(Loops&);
void add_ranked_loops(Loops&);
void add_sum_loops(Loops&);
void add_tally_loops(Loops&);
void add_table_loops(Loops&);
void add_sufficiency_forward_loops(Loops&);
void add_sufficiency_backward_loops(Loops&);
void add_sufficiency_product_loops(Loops&);
}  // namespace FAIRSEL_ISA
#endif

}  // namespace fairsel::cpu
