#pragma once

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include "fuser/ops/inputs.h"
#include "fuser/ops/reductions.h"
#include "kernel_cache/emulator/emulator.h"
#include "kernel_cache/fusion_executor.h"

namespace tsfuser {

// A Fusion to schedule by hand, and the device named by the parameter to run it on.
class ScheduledTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    EmulatorOptions emulated = options().emulator;
    emulated.tiny = false;
    emulated.reverse = GetParam() == "reversed";
    emulated.no_clusters = emulated.reverse;
    emulated.nvrtc = emulated.nvrtc && !emulated.reverse;
    device_ = GetParam() == "cuda" ? deviceFor(c10::kCUDA) : &emulator(emulated);
    if (device_ == nullptr) {
      GTEST_SKIP() << "no GPU";
    }
    at::manual_seed(0);
  }

  TensorView* input(TensorView* tensor) {
    fusion_.addInput(tensor);
    return tensor;
  }
  TensorView* output(TensorView* tensor) {
    fusion_.addOutput(tensor);
    return tensor;
  }
  at::Tensor normal(c10::IntArrayRef sizes) const { return at::randn(sizes).to(device_->torchDevice()); }

  // Runs `fusion` as one kernel, and returns that kernel's source.
  std::string expectResults(const Fusion& fusion, const std::vector<c10::IValue>& inputs,
                            const std::vector<at::Tensor>& expected,
                            std::map<ParallelType, int64_t> launch = {}) const {
    ExecutorOptions chosen;
    chosen.launch = std::move(launch);
    chosen.device = device_;
    FusionExecutor executor(fusion, chosen);
    const std::vector<at::Tensor> results = executor.run(inputs);
    EXPECT_EQ(executor.kernels().size(), 1);
    const std::string source = executor.kernels().at(0).source;
    for (size_t k = 0; k < expected.size(); ++k) {
      EXPECT_EQ(results.at(k).sizes(), expected[k].sizes());
      EXPECT_TRUE(at::allclose(results.at(k), expected[k], 1e-4, 1e-4)) << "output " << k << " of\n" << source;
    }
    return source;
  }

  Device* device_ = nullptr;
  Fusion fusion_;
  FusionGuard guard_{&fusion_};
};

#define TSFUSER_ON_EACH_DEVICE(Suite)                                                       \
  INSTANTIATE_TEST_SUITE_P(Devices, Suite, testing::Values("emulator", "reversed", "cuda"), \
                           [](const auto& info) { return info.param; })

}  // namespace tsfuser
