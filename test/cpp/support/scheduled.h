#pragma once

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include "fuser/ops/inputs.h"
#include "fuser/ops/reductions.h"
#include "kernel_cache/fusion_executor.h"
#include "test/building.h"
#include "test/cpp/support/each_device.h"

namespace tsfuser {

// A Fusion to schedule by hand, and the device named by the parameter to run it on.
class ScheduledTest : public OnEachDevice, protected Building {
 protected:
  void SetUp() override {
    EmulatorOptions emulated = options().emulator;
    emulated.no_clusters = isReversed();
    emulated.nvrtc = emulated.nvrtc && !isReversed();
    at::manual_seed(0);
    openDevice(emulated);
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
};

}  // namespace tsfuser
