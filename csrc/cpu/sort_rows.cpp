// The one sort. Rows are encoded straight into buckets of neighbouring keys, each small enough to
// be finished in cache. Keys are computed twice, to count and then to place, rather than stored
// twice: the records are the only memory that grows with the rows.
#include "cpu/sort_rows.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"

namespace fairsel::cpu {
namespace {

constexpr int64_t kSpareRecords = 1 << 16;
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

// Encodes the rows into buckets, and returns where each starts and the last ends. Empty if a row
// is bad.
template <typename Record>
std::vector<uint32_t> distribute(const ScoredRows& rows, int threads, Record* records) {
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

  Buckets buckets = plan_buckets(bin_counts, std::clamp<int64_t>(rows.size / 256, 4096, 32768));
  std::atomic<bool> valid{true};
  parallel_for(threads, threads, [&](int64_t part, int) {
    for_each_block(part_of(rows.size, part, threads), [&](int64_t begin, int count) {
      Record block[kEncodeRows];
      uint32_t places[kEncodeRows];  // First each row's bin, and then where it goes.
      if (!encoder.encode_records(rows, begin, count, bins, places, block)) {
        return valid.store(false);  // A bad score need not fall in the bin that counted it.
      }
      uint32_t* cursors = buckets.cursors[part].data();
      const uint16_t* bucket_of = buckets.of_bin.data();
#pragma GCC unroll 4
      for (int i = 0; i < count; ++i) places[i] = cursors[bucket_of[places[i]]]++;
      Record* const out = records;
#pragma GCC unroll 4
      for (int i = 0; i < count; ++i) {
        out[places[i]] = block[i];
        __builtin_prefetch(reinterpret_cast<char*>(out + places[i]) + 64, 1, 2);
      }
    });
  });
  return valid ? buckets.starts : std::vector<uint32_t>();
}

}  // namespace

template <typename Record>
const Record* sort_rows(const Context& context, const ScoredRows& rows) {
  const int threads = threads_for(context, rows.size, kParallelRows);
  const int64_t spare_size = std::min(ceil_div(rows.size, threads), kSpareRecords);
  Record* records = huge_scratch<Record>(context, rows.size);
  Record* spare = context.scratch<Record>(threads * spare_size);

  if (rows.size < kParallelRows) {
    bool valid = true;
    for_each_block({0, rows.size}, [&](int64_t begin, int count) {
      uint32_t unused[kEncodeRows];
      valid &=
          coverage_loops<Record>().encode_records(rows, begin, count, {}, unused, records + begin);
    });
    coverage_loops<Record>().sort(records, rows.size, spare, spare_size);
    return valid ? records : nullptr;
  }

  const std::vector<uint32_t> starts = distribute(rows, threads, records);
  if (starts.empty()) return nullptr;
  std::atomic<size_t> next_bucket{0};
  parallel_for(threads, threads, [&](int64_t part, int) {
    for (size_t bucket; (bucket = next_bucket++) + 1 < starts.size();) {
      coverage_loops<Record>().sort(records + starts[bucket], starts[bucket + 1] - starts[bucket],
                                    spare + part * spare_size, spare_size);
    }
  });
  return records;
}

template const NarrowRecord* sort_rows(const Context&, const ScoredRows&);
template const WideRecord* sort_rows(const Context&, const ScoredRows&);

}  // namespace fairsel::cpu
