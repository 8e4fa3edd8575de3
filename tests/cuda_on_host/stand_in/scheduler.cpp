#include "scheduler.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "fiber.h"
#include "shared_memory.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace stand_in {
namespace {

enum class State { kReady, kWaitsForLanes, kWaitsForBlock, kReturned };

struct Thread {
  State state;
  Site site;
  unsigned mask;
  uint64_t value;
};

const char* const order = std::getenv("STAND_IN_ORDER");
const bool descending = order && std::strcmp(order, "descending") == 0;
const std::function<void()>* running_kernel;
Thread threads[kMaxThreads];
Fiber fibers[kMaxThreads];
uint64_t exchanged[kLanes];
int64_t work[kMaxThreads];
std::vector<std::pair<int64_t, int64_t>> launches;

unsigned in_order(unsigned turn, unsigned count) { return descending ? count - 1 - turn : turn; }

void stop(Thread why) {
  threads[threadIdx.x] = why;
  fibers[threadIdx.x].suspend();
}

// Starting a fiber is slow, so each one serves its thread index in block after block.
void serve_blocks() {
  while (true) {
    (*running_kernel)();
    stop({State::kReturned, {}, 0, 0});
  }
}

bool at_same_point(const Thread& a, const Thread& b) {
  return a.state == b.state && a.mask == b.mask && a.site.line == b.site.line &&
         (a.site.file == b.site.file || std::strcmp(a.site.file, b.site.file) == 0);
}

// Completes one collective that all its lanes have reached, if there is one.
bool release_lanes(Thread* warp) {
  for (unsigned leader = 0; leader < kLanes; ++leader) {
    const unsigned mask = warp[leader].mask;
    bool complete = warp[leader].state == State::kWaitsForLanes && mask >> leader & 1;
    for (unsigned lane = 0; complete && lane < kLanes; ++lane) {
      if (mask >> lane & 1) complete = at_same_point(warp[lane], warp[leader]);
    }
    if (!complete) continue;
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      exchanged[lane] = mask >> lane & 1 ? warp[lane].value : 0x7f7f7f7f7f7f7f7f;
      if (mask >> lane & 1) warp[lane].state = State::kReady;
    }
    return true;
  }
  return false;
}

void run_warp(unsigned first) {
  do {
    for (unsigned turn = 0; turn < kLanes; ++turn) {
      threadIdx.x = first + in_order(turn, kLanes);
      if (threads[threadIdx.x].state == State::kReady) fibers[threadIdx.x].resume(serve_blocks);
    }
  } while (release_lanes(threads + first));
}

std::string describe(unsigned index) {
  const Thread& thread = threads[index];
  const std::string name = "thread " + std::to_string(index);
  if (thread.state == State::kReturned) return name + " has returned";
  return name + " waits for its " + (thread.state == State::kWaitsForBlock ? "block" : "warp") +
         " at " + thread.site.file + ":" + std::to_string(thread.site.line);
}

// Stricter than a GPU, which excuses threads that have returned from a barrier or a collective.
std::string run_block() {
  spoil_shared_memory();
  const unsigned warps = blockDim.x / kLanes;
  do {
    for (unsigned i = 0; i < blockDim.x; ++i) threads[i].state = State::kReady;
    for (unsigned turn = 0; turn < warps; ++turn) run_warp(in_order(turn, warps) * kLanes);
    for (unsigned i = 1; i < blockDim.x; ++i) {
      if (!at_same_point(threads[i], threads[0])) return describe(0) + ", but " + describe(i);
    }
  } while (threads[0].state == State::kWaitsForBlock);
  return threads[0].state == State::kReturned ? "" : describe(0) + ", outside its own mask";
}

}  // namespace

std::string run_grid(dim3 grid, dim3 block, const std::function<void()>& kernel) {
  if (grid.x == 0 || grid.x > INT32_MAX || block.x == 0 || block.x > kMaxThreads ||
      block.x % kLanes != 0) {
    return "illegal launch of " + std::to_string(grid.x) + " blocks of " + std::to_string(block.x);
  }
  gridDim = grid;
  blockDim = block;
  running_kernel = &kernel;
  auto& [most, all] = launches.emplace_back();
  for (unsigned turn = 0; turn < grid.x; ++turn) {
    blockIdx.x = in_order(turn, grid.x);
    std::fill_n(work, block.x, 0);
    if (const std::string problem = run_block(); !problem.empty()) {
      for (Fiber& fiber : fibers) fiber.abandon();
      return "deadlock in block " + std::to_string(blockIdx.x) + ": " + problem;
    }
    for (unsigned i = 0; i < block.x; ++i) most = std::max(most, work[i]), all += work[i];
  }
  return "";
}

std::vector<std::pair<int64_t, int64_t>> take_work() { return std::exchange(launches, {}); }

extern "C" void __sanitizer_cov_trace_pc() { ++work[threadIdx.x]; }

void meet_block(Site site) { stop({State::kWaitsForBlock, site, 0, 0}); }

const uint64_t* meet_lanes(unsigned mask, uint64_t value, Site site) {
  stop({State::kWaitsForLanes, site, mask, value});
  return exchanged;
}

}  // namespace stand_in
