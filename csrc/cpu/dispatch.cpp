#include "cpu/dispatch.h"

#include <pthread.h>

#include <atomic>
#include <stdexcept>

namespace fairsel::cpu {

namespace baseline {
void add_loops(Loops&);
}
namespace avx2 {
void add_loops(Loops&);
}
namespace avx512 {
void add_loops(Loops&);
}

namespace {

struct InstructionSet {
  std::string name;
  Loops loops;
};

std::vector<InstructionSet> find_supported() {
  std::vector<InstructionSet> found;
  const auto add = [&](const char* name, void (*add_loops)(Loops&)) {
    add_loops(found.emplace_back(InstructionSet{name, {}}).loops);
  };
  add("baseline", baseline::add_loops);
#ifdef __x86_64__
  __builtin_cpu_init();
  // Every processor with these three has F16C too, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    add("avx2", avx2::add_loops);
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      add("avx512", avx512::add_loops);
    }
  }
#endif
  return found;
}

const std::vector<InstructionSet> supported = find_supported();
std::atomic<const InstructionSet*> selected{&supported.back()};

bool forked = false;
const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const InstructionSet& set : supported) names.push_back(set.name);
  return names;
}

std::string selected_isa() { return selected.load()->name; }

void select_isa(const std::string& name) {
  for (const InstructionSet& set : supported) {
    if (set.name == name) return selected.store(&set);
  }
  throw std::invalid_argument("unsupported instruction set: " + name);
}

const Loops& loops() { return selected.load()->loops; }

bool is_forked_child() { return forked; }

int usable_threads([[maybe_unused]] int requested) {
#ifdef _OPENMP
  if (!forked && requested > 1) return requested;
#endif
  return 1;
}

}  // namespace fairsel::cpu
