#pragma once

// The text that a group node carries as its first argument. It is saved with a module: see docs/saved-modules.md.

#include <memory>
#include <string>
#include <vector>

#include "jit_pass/lifetimes.h"

namespace c10 {
struct IValue;
}

namespace torch::jit {
struct Graph;
struct Node;
}  // namespace torch::jit

namespace tsfuser {

constexpr int kProgramFormatVersion = 1;

struct GroupProgram {
  std::shared_ptr<torch::jit::Graph> graph;
  bool differentiable = false;
  Lifetimes lifetimes = {};  // of a differentiable program
  // The inputs that are constants of the script or attributes of its module. The text does not have them.
  std::vector<int> stored_inputs = {};
};

// Whether a constant is sure to be read back as it was. Any other is passed to the group as an argument.
bool survivesAsText(const c10::IValue& constant);

// As PyTorch prints them in the "C" locale.
std::string textOf(const torch::jit::Graph& graph);
std::string textOf(const torch::jit::Node& node);

// The graph has no shapes in its types, and no names or scopes, so equal programs have equal texts.
std::string writeProgram(const GroupProgram& program);

// Throws UserError, naming the cause, if the text is damaged or of a newer version.
GroupProgram readProgram(const std::string& text);

}  // namespace tsfuser
