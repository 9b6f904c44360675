#pragma once

#include <ATen/core/stack.h>

#include <memory>
#include <string>
#include <vector>

#include "jit_pass/saved/program_text.h"

namespace tsfuser {

// How a group's graph runs when its kernels cannot take a call: PyTorch runs the nodes that are in the way, and the
// others are carved into smaller groups. Those check their own inputs, so any fallback is right for any arguments.
struct Fallback {
  enum class Method : uint8_t {
    // The other nodes are carved as usual.
    Carve,
    // No smaller group has nodes from both before and after a node that is left out.
    Separate,
    // The first call runs unfused. Every node at which it meets a tensor that kernels cannot take is then left out.
    Observe,
    // A graph executor runs the graph. It differentiates it with TorchScript's formulas, and the graph pass then carves
    // both halves.
    Executor,
  };

  // The nodes that PyTorch runs, in ascending order of their positions in allNodes(graph).
  std::vector<int> left_out;
  Method method = Method::Carve;
  // Whether each run counts in Stats::fallbacks. A split that the program itself demands, as a mask does, does not.
  bool is_counted = true;
  // For Method::Observe: the positions of the arguments that kernels cannot take.
  std::vector<int> foreign_arguments = {};
};

// A group's graph, carved as one Fallback says.
class Split;

// Runs the fallbacks of one graph. Most groups never need one, so each is made at its first run. Thread-safe.
//
// A smaller group may need a fallback in turn. After the call, its Split takes its place in the graph, so later calls
// do not pass through one refusal for each node that is in the way.
class Fallbacks {
 public:
  explicit Fallbacks(GroupProgram program);
  ~Fallbacks();

  // Pops the graph's inputs and pushes its outputs. `explain` gives `reason` for the nodes that are left out.
  std::shared_ptr<const Split> run(const Fallback& fallback, const std::string& reason, torch::jit::Stack& stack);

  // Tells the fallback that this thread is inside, if any, that its group with this text has run as `split`.
  static void report(const std::string& text, std::shared_ptr<const Split> split);
  // Whether this thread is inside a fallback that runs in an executor.
  static bool isInExecutor();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tsfuser
