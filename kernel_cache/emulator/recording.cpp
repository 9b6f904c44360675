#include "kernel_cache/emulator/recording.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/ScopeExit.h>

#include <atomic>

#include "kernel_cache/library_function.h"

namespace tsfuser {
namespace {

struct Recording final : DeviceGraph {
  void launch() const override {
    for (const std::function<void()>& step : steps) {
      step();
    }
  }

  std::vector<std::function<void()>> steps;
};

// Tensors over the same memory, which do not own it.
std::vector<at::Tensor> borrow(c10::ArrayRef<at::Tensor> tensors) {
  std::vector<at::Tensor> borrowed;
  for (const at::Tensor& tensor : tensors) {
    borrowed.push_back(tensor.defined() ? at::from_blob(const_cast<void*>(tensor.const_data_ptr()), tensor.sizes(),
                                                        tensor.strides(), tensor.options())
                                        : tensor);
  }
  return borrowed;
}

class RecordingArena;
thread_local RecordingArena* capturing = nullptr;

// It uses no byte twice, so it is larger than a GPU's.
class RecordingArena final : public GraphArena {
 public:
  std::unique_ptr<DeviceGraph> capture(const std::function<void()>& work, bool /*has_library_steps*/) override {
    recording_ = std::make_unique<Recording>();
    capturing = this;
    const auto ender = c10::make_scope_exit([] { capturing = nullptr; });
    work();
    return std::move(recording_);
  }

  // The library has just run, on operands that no kernel has filled, and so has only given the results their places.
  void noteLibraryStep(const LibraryFunction& function, c10::ArrayRef<at::Tensor> operands,
                       c10::ArrayRef<at::Tensor> results) override {
    for (const at::Tensor& result : results) {
      if (result.defined()) {
        keep(result.storage());
      }
    }
    record([&function, sources = borrow(operands), targets = borrow(results)] {
      const at::AutoDispatchBelowADInplaceOrView below_autograd;
      const std::vector<at::Tensor> values = runLibraryFunction(function, sources);
      for (size_t k = 0; k < targets.size(); ++k) {
        if (targets[k].defined()) {
          targets[k].copy_(values.at(k));
        }
      }
    });
  }

  int64_t bytes() const override { return bytes_; }

  void record(std::function<void()> step) { recording_->steps.push_back(std::move(step)); }

  void keep(const c10::Storage& memory) {
    memory_.push_back(memory);
    bytes_ += static_cast<int64_t>(memory.nbytes());
  }

 private:
  std::unique_ptr<Recording> recording_;
  std::vector<c10::Storage> memory_;
  int64_t bytes_ = 0;
};

}  // namespace

std::optional<uint64_t> RecordingDevice::streamForGraphs() {
  static std::atomic<uint64_t> threads{0};
  thread_local const uint64_t number = threads++;
  return number;
}

std::unique_ptr<GraphArena> RecordingDevice::makeArena() {
  return std::make_unique<RecordingArena>();
}

bool isRecording() {
  return capturing != nullptr;
}

void recordLaunch(std::function<void()> launch) {
  capturing->record(std::move(launch));
}

void keepInArena(const at::TensorBase& tensor) {
  capturing->keep(tensor.storage());
}

}  // namespace tsfuser
