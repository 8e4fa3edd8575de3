// Rows to records. A block goes through one short loop for each column, so that each loop knows
// its types and vectorises, without a template for every combination of them.
#include "cpu/isa/loops.h"
#include "cpu/isa/vector.h"

namespace fairsel::cpu::FAIRSEL_ISA {
namespace {

template <Rule kRule, typename Real, typename Key>
FAIRSEL_INLINE bool decide_all(const Real* __restrict scores, double cut, int count,
                               Key* __restrict keys, uint32_t* __restrict predicts_one) {
  uint32_t bad = 0;
  for (int i = 0; i < count; ++i) {
    Decision<Real> decision = decide(kRule, scores[i], cut);
    keys[i] = key_of<Key>(decision.confidence);
    if (predicts_one) predicts_one[i] = decision.predicts_one;
    bad |= decision.valid ^ 1;
  }
  return !bad;
}

// `predicts_one` may be null.
template <typename Record>
FAIRSEL_INLINE bool read_scores(const ScoredRows& rows, int64_t begin, int count,
                                typename Record::Key* keys, uint32_t* predicts_one) {
  typename Record::Real buffer[kEncodeRows];
  const auto* scores = visit_floats(
      rows.scores, [&](const auto* stored) { return as_reals(stored + begin, count, buffer); });
  switch (rows.rule) {
    case Rule::kMargin:
      return decide_all<Rule::kMargin>(scores, rows.cut, count, keys, predicts_one);
    case Rule::kProbability:
      return decide_all<Rule::kProbability>(scores, rows.cut, count, keys, predicts_one);
    case Rule::kMarginFromCut:
      return decide_all<Rule::kMarginFromCut>(scores, rows.cut, count, keys, predicts_one);
    case Rule::kProbabilityFromCut:
      return decide_all<Rule::kProbabilityFromCut>(scores, rows.cut, count, keys, predicts_one);
    default:
      return decide_all<Rule::kConfidence>(scores, rows.cut, count, keys, predicts_one);
  }
}

// Writes each id's index, and returns whether all are in range.
bool read_indices(GroupIds range, int64_t begin, int count, uint32_t* __restrict indices) {
  return visit_integers(range.ids, [=](const auto* all) {
    const auto* __restrict ids = all + begin;
    if constexpr (sizeof(*ids) < sizeof(int32_t)) {
      // Short ids cannot wrap in 32 bits, where a vector holds twice as many.
      if (range.first == static_cast<int16_t>(range.first)) {
        uint32_t highest = 0;
        for (int i = 0; i < count; ++i) {
          indices[i] = ids[i] - static_cast<int32_t>(range.first);
          highest = greater(highest, indices[i]);
        }
        return highest < range.count;
      }
    }
    uint64_t bad = 0;
    for (int i = 0; i < count; ++i) {
      const uint64_t index = range.index_of(ids[i]);
      indices[i] = static_cast<uint32_t>(index);
      bad |= index | (range.count - 1 - index);  // The top bit is set outside the range.
    }
    return bad >> 63 == 0;
  });
}

template <typename Record>
void encode_keys(const ScoredRows& rows, int64_t begin, int count, typename Record::Key* keys) {
  read_scores<Record>(rows, begin, count, keys, nullptr);
}

template <typename Record>
void encode_bins(const ScoredRows& rows, int64_t begin, int count, Bins<typename Record::Key> bins,
                 uint32_t* __restrict row_bins) {
  typename Record::Key keys[kEncodeRows];
  encode_keys<Record>(rows, begin, count, keys);
  for (int i = 0; i < count; ++i) row_bins[i] = bins.of(keys[i]);
}

template <typename Record>
bool encode_records(const ScoredRows& rows, int64_t begin, int count,
                    Bins<typename Record::Key> bins, uint32_t* __restrict row_bins,
                    Columns<Record> records) {
  typename Record::Key* __restrict const keys = records.keys;
  uint32_t* __restrict const tags = records.tags;
  uint32_t predictions[kEncodeRows], labels[kEncodeRows], groups[kEncodeRows];
  bool valid = read_scores<Record>(rows, begin, count, keys, predictions);
  if (rows.rule == Rule::kConfidence) {
    valid &= read_indices({rows.predictions, 0, rows.classes}, begin, count, predictions);
  }
  valid &= read_indices({rows.labels, 0, rows.classes}, begin, count, labels);
  if (rows.groups.ids.data) {
    valid &= read_indices(rows.groups, begin, count, groups);
  } else {
    for (int i = 0; i < count; ++i) groups[i] = begin + i;
  }
  const uint32_t positive_class = rows.positive_class;
  for (int i = 0; i < count; ++i) {
    const bool positive = predictions[i] == positive_class, right = predictions[i] == labels[i];
    tags[i] = tag_of(groups[i], positive, right);
    row_bins[i] = bins.of(keys[i]);
  }
  return valid;
}

}  // namespace

void add_encode_loops(Loops& loops) {
  loops.narrow.encode_keys = encode_keys<NarrowRecord>;
  loops.narrow.encode_bins = encode_bins<NarrowRecord>;
  loops.narrow.encode_records = encode_records<NarrowRecord>;
  loops.wide.encode_keys = encode_keys<WideRecord>;
  loops.wide.encode_bins = encode_bins<WideRecord>;
  loops.wide.encode_records = encode_records<WideRecord>;
}

}  // namespace fairsel::cpu::FAIRSEL_ISA
