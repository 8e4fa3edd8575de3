// A function with a stack of its own, which can stop part way and go on later.
//
// swapcontext makes a system call at each switch, and AddressSanitizer intercepts longjmp, so this
// uses the compiler's own jumps. It must be compiled without the sanitizer, which would take them
// for an exception and forget the guard zones on the stack.
#pragma once

#include <sanitizer/asan_interface.h>
#include <ucontext.h>

namespace stand_in {

class Fiber {
 public:
  // Runs until the fiber suspends. The first call starts `body`, which must never return.
  __attribute__((noipa)) void resume(void (*body)()) {
    if (__builtin_setjmp(caller_)) return;
    started_ ? jump(suspended_) : start(body);
  }

  __attribute__((noipa)) void suspend() {
    if (!__builtin_setjmp(suspended_)) jump(caller_);
  }

  // The next resume starts afresh.
  void abandon() { started_ = false; }

 private:
  using Place = void* [5];

  __attribute__((noipa)) static void jump(Place place) { __builtin_longjmp(place, 1); }

  __attribute__((noipa)) void start(void (*body)()) {
    started_ = true;
    __asan_unpoison_memory_region(stack_, sizeof(stack_));
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stack_, 0, sizeof(stack_)};
    context.uc_link = nullptr;
    makecontext(&context, body, 0);
    setcontext(&context);
  }

  // Room for a sanitizer's report. The odd size spreads the stacks over the cache's sets.
  alignas(64) char stack_[(256 << 10) + 4096 + 256];
  Place caller_, suspended_;
  bool started_;
};

}  // namespace stand_in
