// The one sort. A kernel fuses the checks, prediction, confidence and tag of each row into a packed
// record, so there is no index array and nothing to gather afterwards.
#include <cub/device/device_radix_sort.cuh>
#include <type_traits>

#include "cuda/sort_rows.cuh"

namespace fairsel::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRowsPerThread = 4;

__device__ __forceinline__ void store(uint64_t* words, int64_t row, NarrowRecord record) {
  words[row] = record.word;
}

__device__ __forceinline__ void store(WideColumns columns, int64_t row, WideRecord record) {
  columns.keys[row] = record.key();
  columns.tags[row] = record.tag();
}

// One switch on the type for all of a thread's rows, so that their loads are in flight together.
__device__ __forceinline__ void load_ids(Array array, const int64_t (&rows)[kRowsPerThread],
                                         int64_t (&ids)[kRowsPerThread]) {
  visit_integers(array, [&](const auto* values) {
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) ids[i] = values[rows[i]];
  });
}

template <typename Record, typename T, typename Output>
__global__ void __launch_bounds__(kThreads)
    pack_rows(ScoredRows rows, const T* scores, Output out, int* bad) {
  const int64_t first = int64_t{blockIdx.x} * kThreads * kRowsPerThread + threadIdx.x;
  int64_t at[kRowsPerThread], labels[kRowsPerThread], groups[kRowsPerThread];
  int64_t predictions[kRowsPerThread] = {};
  T stored[kRowsPerThread];
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    at[i] = lesser(first + i * kThreads, rows.size - 1);
    stored[i] = scores[at[i]];
  }
  load_ids(rows.labels, at, labels);
  load_ids(rows.groups.ids, at, groups);
  if (rows.rule == Rule::kConfidence) load_ids(rows.predictions, at, predictions);

#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    if (first + i * kThreads >= rows.size) return;
    const auto decision = decide<typename Record::Real>(rows.rule, widen(stored[i]), rows.cut);
    const int64_t predicted =
        rows.rule == Rule::kConfidence ? predictions[i] : decision.predicts_one;
    const int64_t group = rows.groups.index_of(groups[i]);
    const bool valid = decision.valid && in_range(labels[i], rows.classes) &&
                       in_range(predicted, rows.classes) && in_range(group, rows.groups.count);
    if (!valid) atomicOr(bad, 1);
    const uint32_t tag = tag_of(group, predicted == rows.positive_class, predicted == labels[i]);
    // A NaN's payload may lie in the bits that the sort skips, so it is dropped too.
    const auto key = valid ? key_of<typename Record::Key>(decision.confidence) : 0;
    store(out, at[i], Record::of(key, valid ? tag : 0));
  }
}

int64_t pack_blocks(const ScoredRows& rows) {
  return ceil_div(rows.size, kThreads * kRowsPerThread);
}

// The low bits of a float's key that a 16-bit score leaves unused.
int unused_bits(Dtype dtype) {
  return dtype == Dtype::kBFloat16 ? 16 : dtype == Dtype::kFloat16 ? 13 : 0;
}

// CUB's calls are made twice: with no memory, to learn how much they need, and then with it.
template <typename Sort>
void run_sort(const Stream& stream, Sort sort) {
  size_t bytes = 0;
  check(sort(nullptr, bytes));
  check(sort(stream.scratch<char>(greater<int64_t>(bytes, 1)), bytes));
}

}  // namespace

const NarrowRecord* sort_narrow_rows(const Stream& stream, const ScoredRows& rows, int* bad) {
  uint64_t* words = stream.scratch<uint64_t>(rows.size);
  visit_floats(rows.scores, [&](const auto* scores) {
    using T = std::decay_t<decltype(*scores)>;
    if constexpr (sizeof(T) < sizeof(double)) {
      stream.launch(pack_rows<NarrowRecord, T, uint64_t*>, pack_blocks(rows), kThreads, rows,
                    scores, words, bad);
    }
  });
  cub::DoubleBuffer<uint64_t> buffers(words, stream.scratch<uint64_t>(rows.size));
  run_sort(stream, [&](void* memory, size_t& bytes) {
    return cub::DeviceRadixSort::SortKeys(memory, bytes, buffers, static_cast<int>(rows.size),
                                          32 + unused_bits(rows.scores.dtype), 64, stream.handle());
  });
  return reinterpret_cast<const NarrowRecord*>(buffers.Current());
}

WideColumns sort_wide_rows(const Stream& stream, const ScoredRows& rows, int* bad) {
  const WideColumns packed{stream.scratch<uint64_t>(rows.size),
                           stream.scratch<uint32_t>(rows.size)};
  visit_floats(rows.scores, [&](const auto* scores) {
    using T = std::decay_t<decltype(*scores)>;
    stream.launch(pack_rows<WideRecord, T, WideColumns>, pack_blocks(rows), kThreads, rows, scores,
                  packed, bad);
  });
  cub::DoubleBuffer<uint64_t> keys(packed.keys, stream.scratch<uint64_t>(rows.size));
  cub::DoubleBuffer<uint32_t> tags(packed.tags, stream.scratch<uint32_t>(rows.size));
  run_sort(stream, [&](void* memory, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(memory, bytes, keys, tags, static_cast<int>(rows.size),
                                           0, 64, stream.handle());
  });
  return {keys.Current(), tags.Current()};
}

}  // namespace fairsel::cuda
