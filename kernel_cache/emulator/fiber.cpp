#include "kernel_cache/emulator/fiber.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstddef>
#include <system_error>

// Pushes the registers that a called function must preserve, and stores the stack pointer in `*suspended`. Then takes
// `resumed` for the stack pointer, pops the same registers, and returns to the code that pushed them.
//
// The C library has nothing as quick: swapcontext makes a system call, and longjmp may not move to another stack.
extern "C" void tsfuserSwitchStacks(void** suspended, void* resumed);

namespace tsfuser {
namespace {

// A suspended fiber's stack ends in kFrameWords words, and it resumes at the address in word kResumeWord.
#if defined(__x86_64__)

// Six registers, the return address, and a word that stands for the return address of a fiber's body.
constexpr size_t kFrameWords = 8;
constexpr size_t kResumeWord = 6;

#define TSFUSER_SWITCH_STACKS                                          \
  "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n" \
  "mov %rsp, (%rdi)\n"                                                 \
  "mov %rsi, %rsp\n"                                                   \
  "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"       \
  "ret\n"

#elif defined(__aarch64__)

// x19 to x30, of which the last is the return address, and d8 to d15.
constexpr size_t kFrameWords = 20;
constexpr size_t kResumeWord = 11;

#define TSFUSER_SWITCH_STACKS                                                                             \
  "sub sp, sp, #160\n"                                                                                    \
  "stp x19, x20, [sp, #0]; stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32]\n"                            \
  "stp x25, x26, [sp, #48]; stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80]\n"                           \
  "stp d8, d9, [sp, #96]; stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]\n" \
  "mov x2, sp; str x2, [x0]\n"                                                                            \
  "mov sp, x1\n"                                                                                          \
  "ldp x19, x20, [sp, #0]; ldp x21, x22, [sp, #16]; ldp x23, x24, [sp, #32]\n"                            \
  "ldp x25, x26, [sp, #48]; ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]\n"                           \
  "ldp d8, d9, [sp, #96]; ldp d10, d11, [sp, #112]; ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]\n" \
  "add sp, sp, #160\n"                                                                                    \
  "ret\n"

#else
#error "The emulator's fibers support x86-64 and AArch64, which are the hosts that CUDA supports."
#endif

asm(".pushsection .text\n"
    ".balign 16\n"
    ".globl tsfuserSwitchStacks\n"
    ".hidden tsfuserSwitchStacks\n"
    ".type tsfuserSwitchStacks, %function\n"
    "tsfuserSwitchStacks:\n" TSFUSER_SWITCH_STACKS
    ".size tsfuserSwitchStacks, . - tsfuserSwitchStacks\n"
    ".popsection\n");

// A GPU thread has at most 512 KiB of local memory. Only the pages that are touched cost anything.
constexpr size_t kStackBytes = size_t{1} << 20;
constexpr size_t kGuardBytes = size_t{64} << 10;

}  // namespace

Fiber::Fiber(void (*body)()) {
  void* const stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "the emulator cannot make a stack");
  }
  stack_ = static_cast<char*>(stack);
  mprotect(stack_, kGuardBytes, PROT_NONE);

  // Tops that all lay at the same place in their pages would share a few sets of the processor's cache.
  static size_t made = 0;
  constexpr size_t kStagger = 448;  // a multiple of 16, as a stack pointer must be
  char* const top = stack_ + kStackBytes - made++ % 64 * kStagger;
  // The fiber starts as if it had been suspended with zeros in its registers, just before `body`.
  auto* const frame = reinterpret_cast<void (**)()>(top) - kFrameWords;
  frame[kResumeWord] = body;
  saved_registers_ = static_cast<void*>(frame);
}

Fiber::~Fiber() {
  if (stack_ != nullptr) {
    munmap(stack_, kStackBytes);
  }
}

void Fiber::switchTo(Fiber& next) {
  if (&next != this) {
    tsfuserSwitchStacks(&saved_registers_, next.saved_registers_);
  }
}

}  // namespace tsfuser
