#pragma once

#include <atomic>
#include <functional>

#include "kernel_cache/emulator/emulator.h"

namespace tsfuser {

// The emulator, with hooks for a test to count, delay or break what a Program asks of its device.
class WatchedDevice : public Device {
 public:
  std::function<void()> before_compile = [] {};
  std::function<void()> before_allocate = [] {};
  std::function<void()> before_launch = [] {};
  bool runs_kernels = true;  // if not, nothing is compiled and a launch does nothing
  std::atomic<int> kernel_requests{0};

  const DeviceProperties& properties() const override { return real_.properties(); }
  c10::Device torchDevice() const override { return real_.torchDevice(); }
  at::TensorBase tickets(int64_t count) override { return real_.tickets(count); }
  RandomState drawRandomState(int64_t increment) override { return real_.drawRandomState(increment); }
  void synchronize() override {}

  std::shared_ptr<const CompiledKernel> kernel(const std::string& name, const std::string& source) override {
    ++kernel_requests;
    before_compile();
    return std::make_shared<Watched>(*this, runs_kernels ? real_.kernel(name, source) : nullptr);
  }

  at::TensorBase allocate(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype) override {
    before_allocate();
    return real_.allocate(sizes, strides, dtype);
  }

 private:
  struct Watched : CompiledKernel {
    Watched(const WatchedDevice& owner, std::shared_ptr<const CompiledKernel> code)
        : device(owner), real(std::move(code)) {}

    void launch(const LaunchShape& shape, const KernelArguments& arguments) const override {
      device.before_launch();
      if (real != nullptr) {
        real->launch(shape, arguments);
      }
    }
    int registers() const override { return 0; }
    int localBytes() const override { return 0; }

    const WatchedDevice& device;
    std::shared_ptr<const CompiledKernel> real;
  };

  Device& real_ = emulator();
};

}  // namespace tsfuser
