// The compiler tells AddressSanitizer of each global variable in the kernels' files. The linker's
// --wrap lets us listen in: those that start as zeros, in .bss, are the __shared__ arrays.
#include "shared_memory.h"

#include <cstdint>
#include <cstring>
#include <vector>

namespace {

// __asan_global, in the sanitizer's asan_interface_internal.h.
struct Global {
  char* begin;
  uintptr_t size;
  uintptr_t other_fields[6];
};

std::vector<Global>& shared_arrays() {
  static std::vector<Global> arrays;
  return arrays;
}

}  // namespace

extern "C" {
extern char __bss_start[] __attribute__((visibility("hidden")));
void __real___asan_register_globals(Global* globals, uintptr_t count);

void __wrap___asan_register_globals(Global* globals, uintptr_t count) {
  __real___asan_register_globals(globals, count);
  for (uintptr_t i = 0; i < count; ++i) {
    if (globals[i].begin >= __bss_start) shared_arrays().push_back(globals[i]);
  }
}
}

void stand_in::spoil_shared_memory() {
  for (const Global& array : shared_arrays()) std::memset(array.begin, 0x7f, array.size);
}
