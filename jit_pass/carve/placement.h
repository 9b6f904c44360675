#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <unordered_map>

namespace tsfuser {

bool hasKernels(c10::Device device);
bool isKernelType(c10::ScalarType dtype);
// Whether it is a complex dtype whose numbers the builder takes as pairs of reals.
bool isPairType(c10::ScalarType dtype);

// What is known or likely about the devices and types of a graph's tensors, from its profile, its types and its ops.
// It only steers the carving: a group checks its own inputs.
class Placement {
 public:
  explicit Placement(torch::jit::Graph& graph);

  // False if tensors were seen, and none of them on a device that has kernels.
  bool mayUseKernels() const { return seen_.empty() || seen_kernel_device_; }

  // Whether a tensor was seen to need gradients.
  bool sawGradients() const { return seen_gradients_; }

  // Removes the profile nodes, except those of the tensors that are left to other fusers.
  void removeProfiles(torch::jit::Graph& graph) const;

  // Call one of these before a value is destroyed. The first hands its uses, and what was seen of it, to `successor`.
  void replace(torch::jit::Value* value, torch::jit::Value* successor);
  void forget(const torch::jit::Value* value) { seen_.erase(value); }

  // Infers what was not seen. Call it once the graph has its final nodes.
  void propagate(torch::jit::Graph& graph);

  // Null unless the tensor was seen.
  const c10::TensorType* seen(const torch::jit::Value* value) const;
  // Whether it is a 0-dim CPU tensor that stands for a number.
  bool isHostTensor(const torch::jit::Value* value) const;
  // The device of the first of the node's tensors that has a known one, host tensors aside.
  std::optional<c10::Device> deviceOf(const torch::jit::Node* node) const;
  // Why a group that held `node` would run unfused; null if it might not.
  const char* objection(const torch::jit::Node* node) const;

 private:
  struct Guess {
    bool on_host = false;
    std::optional<c10::Device> device;
  };
  Guess guess(const torch::jit::Value* value) const;
  Guess guessOutput(const torch::jit::Node* node) const;

  std::unordered_map<const torch::jit::Value*, c10::TensorTypePtr> seen_;
  std::unordered_map<const torch::jit::Value*, Guess> guesses_;
  bool seen_kernel_device_ = false;
  bool seen_gradients_ = false;
};

constexpr const char* kOffDevice = "its tensors are not on a CUDA device (TSFUSER_EMULATE=1 fuses CPU tensors)";

}  // namespace tsfuser
