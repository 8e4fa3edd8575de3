// The one sort. Rows are encoded straight into buckets of neighbouring keys, each small enough to
// be finished in cache. Keys are computed twice, to count and then to place, rather than stored
// twice: the records are the only memory that grows with the rows.
#include "cpu/sort_rows.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "cpu/parallel.h"

namespace fairsel::cpu {
namespace {

constexpr int64_t kOneBucketRows = 1 << 13;
constexpr int kSampleRows = 1024;
constexpr int kBins = Bins<uint32_t>::kCount;

// Bins between the ends of a sample, which affects only the speed.
template <typename Record>
Bins<typename Record::Key> choose_bins(const ScoredRows& rows) {
  std::vector<typename Record::Key> sample(kSampleRows);
  for (int i = 0; i < kSampleRows; ++i) {
    coverage_loops<Record>().encode_keys(rows, i * rows.size / kSampleRows, 1, &sample[i]);
  }
  // One stray score, such as 0 or infinity, must not stretch the range.
  const auto low = sample.begin() + 2, high = sample.end() - 3;
  std::nth_element(sample.begin(), low, sample.end());
  std::nth_element(low + 1, high, sample.end());
  return {*low, std::max(bit_width(*high - *low) - Bins<uint32_t>::kBits, 0)};
}

template <typename Visit>
void for_each_block(RowRange range, Visit visit) {
  for (int64_t begin = range.begin; begin < range.end; begin += kEncodeRows) {
    visit(begin, static_cast<int>(std::min<int64_t>(kEncodeRows, range.end - begin)));
  }
}

// Consecutive bins, joined until they hold about `target` rows.
struct Buckets {
  std::vector<uint16_t> of_bin;
  std::vector<uint32_t> starts;                // Of each bucket, and then the number of rows.
  std::vector<std::vector<uint32_t>> cursors;  // Where each part writes its next row of a bucket.
};

Buckets plan_buckets(const std::vector<std::vector<uint32_t>>& bin_counts, int64_t target) {
  const size_t parts = bin_counts.size();
  Buckets buckets{std::vector<uint16_t>(kBins), {}, std::vector<std::vector<uint32_t>>(parts)};
  int64_t filled = 0;
  for (int bin = 0; bin < kBins; ++bin) {
    int64_t count = 0;
    for (const auto& counts : bin_counts) count += counts[bin];
    if (bin == 0 || (count > 0 && filled + count > target)) {
      for (auto& cursors : buckets.cursors) cursors.push_back(0);
      filled = 0;
    }
    filled += count;
    buckets.of_bin[bin] = buckets.cursors[0].size() - 1;
    for (size_t part = 0; part < parts; ++part)
      buckets.cursors[part].back() += bin_counts[part][bin];
  }
  uint32_t offset = 0;
  for (size_t bucket = 0; bucket < buckets.cursors[0].size(); ++bucket) {
    buckets.starts.push_back(offset);
    for (auto& cursors : buckets.cursors) offset += std::exchange(cursors[bucket], offset);
  }
  buckets.starts.push_back(offset);
  return buckets;
}

template <typename T>
void scatter(const T* values, const uint32_t* places, int count, T* out) {
#pragma GCC unroll 4
  for (int i = 0; i < count; ++i) {
    T* const place = out + places[i];
    *place = values[i];
    __builtin_prefetch(reinterpret_cast<char*>(place) + 64, 1, 2);
  }
}

// Encodes the rows into buckets, and returns where each starts and the last ends. Empty if a row
// is bad.
template <typename Record>
std::vector<uint32_t> distribute(const ScoredRows& rows, int threads, Columns<Record> records) {
  const CoverageLoops<Record>& encoder = coverage_loops<Record>();
  const auto bins = choose_bins<Record>(rows);

  std::vector<std::vector<uint32_t>> bin_counts(threads, std::vector<uint32_t>(kBins));
  parallel_for(threads, threads, [&](int64_t part, int) {
    for_each_block(part_of(rows.size, part, threads), [&](int64_t begin, int count) {
      uint32_t row_bins[kEncodeRows];
      encoder.encode_bins(rows, begin, count, bins, row_bins);
      uint32_t* counts = bin_counts[part].data();
#pragma GCC unroll 4
      for (int i = 0; i < count; ++i) ++counts[row_bins[i]];
    });
  });

  Buckets buckets = plan_buckets(bin_counts, std::clamp<int64_t>(rows.size / 256, 4096, 16384));
  std::atomic<bool> valid{true};
  parallel_for(threads, threads, [&](int64_t part, int) {
    for_each_block(part_of(rows.size, part, threads), [&](int64_t begin, int count) {
      typename Record::Key keys[kEncodeRows];
      uint32_t tags[kEncodeRows];
      uint32_t places[kEncodeRows];  // First each row's bin, and then where it goes.
      if (!encoder.encode_records(rows, begin, count, bins, places, {keys, tags})) {
        return valid.store(false);  // A bad score need not fall in the bin that counted it.
      }
      uint32_t* cursors = buckets.cursors[part].data();
      const uint16_t* bucket_of = buckets.of_bin.data();
#pragma GCC unroll 4
      for (int i = 0; i < count; ++i) places[i] = cursors[bucket_of[places[i]]]++;
      scatter(keys, places, count, records.keys);
      scatter(tags, places, count, records.tags);
    });
  });
  return valid ? buckets.starts : std::vector<uint32_t>();
}

}  // namespace

template <typename Record>
bool sort_rows(const Context& context, const ScoredRows& rows, Columns<Record> out,
               const FinishBucket& finish) {
  using Key = typename Record::Key;
  const CoverageLoops<Record>& loops = coverage_loops<Record>();
  const int threads = threads_for(context, rows.size, kParallelRows);
  std::vector<uint32_t> starts{0, static_cast<uint32_t>(rows.size)};
  if (rows.size > kOneBucketRows) {
    starts = distribute(rows, threads, out);
  } else {
    for_each_block({0, rows.size}, [&](int64_t begin, int count) {
      uint32_t unused[kEncodeRows];
      if (!loops.encode_records(rows, begin, count, {}, unused, out.from(begin))) starts.clear();
    });
  }
  if (starts.empty()) return false;

  int64_t longest = 0;
  for (size_t next = 1; next < starts.size(); ++next) {
    longest = std::max<int64_t>(longest, starts[next] - starts[next - 1]);
  }
  // The padding spreads the three arrays over the cache's sets, and leaves room for a last vector.
  const int64_t room = ceil_div(std::min(longest, kSortedRows), 16) * 16 + 272;
  Key* const keys = context.scratch<Key>(threads * room);
  uint32_t* const words = context.scratch<uint32_t>(2 * threads * room);
  std::atomic<size_t> next_bucket{0};
  parallel_for(threads, threads, [&](int64_t part, int) {
    uint32_t* const own = words + 2 * part * room;
    for (size_t bucket; (bucket = next_bucket++) + 1 < starts.size();) {
      const int64_t begin = starts[bucket], end = starts[bucket + 1];
      if (begin == end) continue;
      loops.sort(out.from(begin), end - begin, {own, own + room, keys + part * room});
      finish({begin, end});
    }
  });
  return true;
}

template bool sort_rows(const Context&, const ScoredRows&, Columns<NarrowRecord>,
                        const FinishBucket&);
template bool sort_rows(const Context&, const ScoredRows&, Columns<WideRecord>,
                        const FinishBucket&);

}  // namespace fairsel::cpu
