#include "kernel_cache/emulator/fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cerrno>
#include <cstdint>
#include <system_error>
#include <utility>

namespace tsfuser {
namespace {

// A GPU thread has at most 512 KiB of local memory. Only the pages that are touched cost anything.
constexpr size_t kStackBytes = size_t{1} << 20;
constexpr size_t kGuardBytes = size_t{64} << 10;

// The built-in pair may not share a function.
[[gnu::noinline]] void jumpTo(void** registers) {
  __builtin_longjmp(registers, 1);
}

[[gnu::noinline]] void start(char* stack, void (*body)()) {
  // Tops that all lay at the same place in their pages would share a few sets of the processor's cache.
  static size_t started = 0;
  constexpr size_t kStagger = 448;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = kStackBytes - started++ % 64 * kStagger;
  context.uc_link = nullptr;
  makecontext(&context, body, 0);
  setcontext(&context);
}

}  // namespace

Fiber::Fiber(void (*body)()) : unstarted_body_(body) {
  void* const stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "the emulator cannot make a stack");
  }
  stack_ = static_cast<char*>(stack);
  mprotect(stack_, kGuardBytes, PROT_NONE);
}

Fiber::~Fiber() {
  if (stack_ != nullptr) {
    munmap(stack_, kStackBytes);
  }
}

void Fiber::switchTo(Fiber& next) {
  if (__builtin_setjmp(registers_.data()) == 0) {
    if (next.unstarted_body_ != nullptr) {
      start(next.stack_, std::exchange(next.unstarted_body_, nullptr));
    }
    jumpTo(next.registers_.data());
  }
}

}  // namespace tsfuser
