// Runs a grid on one host thread, in a fixed and deliberately unfair order.
//
// Blocks run one at a time. Within a block, a warp runs as far as it can before the next one
// starts, and within a warp, so does a lane. So whatever a barrier does not hold back runs ahead,
// and a missing barrier gives a wrong answer every time, in ascending or in descending order.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

struct dim3 {
  unsigned x;  // Grids and blocks have one dimension, so a use of y or z does not compile.
  constexpr dim3(unsigned x = 1) : x(x) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace stand_in {

constexpr unsigned kLanes = 32, kMaxThreads = 1024;

// A place in a kernel's source. As a default argument, it is the caller's.
struct Site {
  const char* file;
  int line;
  Site(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
};

// Returns what went wrong, or an empty string.
std::string run_grid(dim3 grid, dim3 block, const std::function<void()>& kernel);

// For each launch since the last call: the most basic blocks that one thread ran, and those of all.
// Only sources that were compiled with -fsanitize-coverage=trace-pc count.
std::vector<std::pair<int64_t, int64_t>> take_work();

// Waits until every thread of the block is at this site.
void meet_block(Site site);

// Waits until every lane in the mask is at this site, and returns the value that each one brought.
const uint64_t* meet_lanes(unsigned mask, uint64_t value, Site site);

}  // namespace stand_in
