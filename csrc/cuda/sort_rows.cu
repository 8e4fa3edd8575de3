// The one sort. A kernel fuses each row's checks, prediction and confidence into a key and a tag,
// so there is no index array and nothing to gather afterwards.
#include <cub/device/device_radix_sort.cuh>
#include <type_traits>

#include "cuda/sort_rows.cuh"

namespace fairsel::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRowsPerThread = 4;

// One switch on the type for all of a thread's rows, so that their loads are in flight together.
__device__ __forceinline__ void load_ids(Array array, const int64_t (&rows)[kRowsPerThread],
                                         int64_t (&ids)[kRowsPerThread]) {
  visit_integers(array, [&](const auto* values) {
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) ids[i] = values[rows[i]];
  });
}

template <typename Record, typename Tag, typename T>
__global__ void __launch_bounds__(kThreads)
    pack_rows(ScoredRows rows, const T* scores, Columns<Record, Tag> out, int* bad) {
  const int64_t first = int64_t{blockIdx.x} * kThreads * kRowsPerThread + threadIdx.x;
  int64_t at[kRowsPerThread], labels[kRowsPerThread];
  int64_t groups[kRowsPerThread] = {}, predictions[kRowsPerThread] = {};
  T stored[kRowsPerThread];
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    at[i] = lesser(first + i * kThreads, rows.size - 1);
    stored[i] = scores[at[i]];
  }
  load_ids(rows.labels, at, labels);
  if (rows.groups.ids.data) load_ids(rows.groups.ids, at, groups);
  if (rows.rule == Rule::kConfidence) load_ids(rows.predictions, at, predictions);

#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    if (first + i * kThreads >= rows.size) return;
    const auto decision = decide<typename Record::Real>(rows.rule, widen(stored[i]), rows.cut);
    const int64_t predicted =
        rows.rule == Rule::kConfidence ? predictions[i] : decision.predicts_one;
    const int64_t group = rows.groups.ids.data ? rows.groups.index_of(groups[i]) : at[i];
    const bool valid = decision.valid && in_range(labels[i], rows.classes) &&
                       in_range(predicted, rows.classes) && in_range(group, rows.groups.count);
    if (!valid) atomicOr(bad, 1);
    const uint32_t tag = tag_of(group, predicted == rows.positive_class, predicted == labels[i]);
    // A NaN's payload may lie in the bits that the sort skips, so it is dropped too.
    out.keys[at[i]] = valid ? key_of<typename Record::Key>(decision.confidence) : 0;
    out.tags[at[i]] = valid ? tag : 0;
  }
}

// The low bits of a float's key that a 16-bit score leaves unused.
int unused_bits(Dtype dtype) {
  return dtype == Dtype::kBFloat16 ? 16 : dtype == Dtype::kFloat16 ? 13 : 0;
}

}  // namespace

template <typename Record, typename Tag>
Columns<Record, Tag> sort_rows(const Stream& stream, const ScoredRows& rows, int* bad) {
  using Key = typename Record::Key;
  // Each allocation is a call into Python, so one holds both halves of both double buffers.
  const int64_t half = ceil_div(rows.size, 256) * 256;
  Key* const memory = stream.scratch<Key>(2 * half + 2 * half * sizeof(Tag) / sizeof(Key));
  const Columns<Record, Tag> packed{memory, reinterpret_cast<Tag*>(memory + 2 * half)};
  visit_floats(rows.scores, [&](const auto* scores) {
    using T = std::decay_t<decltype(*scores)>;
    if constexpr (sizeof(T) <= sizeof(Key)) {
      stream.launch(pack_rows<Record, Tag, T>, ceil_div(rows.size, kThreads * kRowsPerThread),
                    kThreads, rows, scores, packed, bad);
    }
  });

  cub::DoubleBuffer<Key> keys(packed.keys, packed.keys + half);
  cub::DoubleBuffer<Tag> tags(packed.tags, packed.tags + half);
  const int first_bit = rows.has_wide_keys() ? 0 : unused_bits(rows.scores.dtype);
  size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    check(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, tags, static_cast<int>(rows.size),
                                          first_bit, 8 * sizeof(Key), stream.handle()));
  };
  sort(nullptr);  // Only finds how much memory it needs.
  sort(stream.scratch<char>(greater<int64_t>(bytes, 1)));
  return {keys.Current(), tags.Current()};
}

template Columns<NarrowRecord, uint8_t> sort_rows(const Stream&, const ScoredRows&, int*);
template Columns<NarrowRecord, uint32_t> sort_rows(const Stream&, const ScoredRows&, int*);
template Columns<WideRecord, uint32_t> sort_rows(const Stream&, const ScoredRows&, int*);

}  // namespace fairsel::cuda
