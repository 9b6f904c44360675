#pragma once

// The builder's front end for TorchScript.

#include <optional>
#include <unordered_map>

#include "fuser/error.h"
#include "jit_pass/builder/symbolic_value.h"

namespace torch::jit {
struct Graph;
struct Node;
}  // namespace torch::jit

namespace tsfuser {

// One node of the graph's own block does not take the arguments at hand, though the others may.
class UnsupportedNode : public Unsupported {
 public:
  UnsupportedNode(const torch::jit::Node& node, const std::string& reason, bool ends_group)
      : Unsupported(reason), node_(&node), ends_group_(ends_group) {}

  const torch::jit::Node& node() const { return *node_; }
  // Whether splitting the group there is no failure to fuse, as at a wait for the device.
  bool endsGroup() const { return ends_group_; }

 private:
  const torch::jit::Node* node_;
  bool ends_group_;
};

// The most trips of a loop that the builder unrolls.
constexpr int64_t kMostUnrolledTrips = 64;

// What the builds of one graph have learnt of its loops over tensors. Each number of trips is a build of its own, so
// once a loop's number changes or is too large, every later build refuses that loop.
struct LoopHistory {
  std::unordered_map<const torch::jit::Node*, int64_t> trips;
  std::optional<UnsupportedNode> refusal;
};

// Fills in `definition` with what `graph` does to the definition's arguments, and gives the graph's results. Throws
// wherever eager would raise.
SymbolicValues buildGraph(const torch::jit::Graph& graph, Definition& definition, LoopHistory& loops);

}  // namespace tsfuser
