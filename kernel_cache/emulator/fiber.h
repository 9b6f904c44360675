#pragma once

namespace tsfuser {

// A stack, and the place where its code was suspended. Switching makes no system call.
class Fiber {
 public:
  // Stands for the code that is running now, on the stack that it has.
  Fiber() = default;
  // Has a stack of its own, on which `body` starts at the first switch. `body` never returns.
  explicit Fiber(void (*body)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  // Suspends the running code, which must be this fiber's, until something switches back to it.
  void switchTo(Fiber& next);

 private:
  void* saved_registers_ = nullptr;  // on the stack, while the fiber is suspended
  char* stack_ = nullptr;
};

}  // namespace tsfuser
