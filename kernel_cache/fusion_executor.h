#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "fuser/ir/fusion.h"
#include "kernel_cache/launch_log.h"

namespace tsfuser {

class Definition;

enum class Scheduling : uint8_t {
  AsWritten,  // one kernel, with the schedule that the Fusion has
  Automatic,  // segmented and scheduled by the compiler; the Fusion has no schedule
};

struct ExecutorOptions {
  Scheduling scheduling = Scheduling::AsWritten;
  // Launch dimensions for Scheduling::AsWritten. The others are inferred from the axes that are bound to them.
  std::map<ParallelType, int64_t> launch = {};
  // Null for the device of the inputs. A Fusion with no tensor input then runs on the current GPU, or in the emulator.
  Device* device = nullptr;
  // Pairs of Int64 scalar inputs that are left out of `run`'s inputs. At each call, each pair gets Philox's key and a
  // fresh counter from the device's default generator.
  std::vector<std::pair<TensorView*, TensorView*>> random = {};
  // Adds work and results that depend on the sizes at hand. It is called whenever a variant is built, with the tensors
  // that stand for the inputs there, once they have been checked.
  std::function<void(Definition&, const Tensors& inputs)> extend = nullptr;
};

// Compiles a hand-built Fusion and runs it on tensors of any sizes that fit it. Any number of threads may run it.
//
//   FusionExecutor executor(fusion);
//   at::Tensor y = executor.run({x, 0.5})[0];
class FusionExecutor {
 public:
  // `fusion` must outlive the executor, and stay as it is.
  explicit FusionExecutor(const Fusion& fusion, const ExecutorOptions& options = {});
  ~FusionExecutor();

  // Takes a tensor for each tensor input, and a number or a 0-dim CPU tensor for each scalar. Returns a tensor for each
  // output; for a Write, that is the input that was written. No gradients are recorded.
  //
  // `outputs` is empty, or has a tensor to fill for each output; an undefined one is allocated.
  //
  // Throws UserError for an illegal schedule, or naming the input, output or size that does not fit.
  std::vector<at::Tensor> run(c10::ArrayRef<c10::IValue> inputs, c10::ArrayRef<at::Tensor> outputs = {});

  // The launches of the latest run, with their source and dimensions.
  std::vector<LaunchRecord> kernels() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tsfuser
