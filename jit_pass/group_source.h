#pragma once

#include <map>
#include <mutex>

#include "jit_pass/fallback.h"
#include "jit_pass/saved/program_text.h"
#include "jit_pass/script/build_graph.h"

namespace tsfuser {

// Builds the variants of a graph, and keeps what its groups need to know of those builds. It names nodes by their
// positions, as equal groups share it. An autograd node may keep it after the groups have gone.
class GroupSource {
 public:
  explicit GroupSource(const GroupProgram& program);

  void build(Definition& definition);

  // The fallback without the node that a build has refused for this reason, if one has.
  std::optional<Fallback> withoutRefusedNode(const std::string& reason) const;
  // The node that a library step comes from, if a build has made that step.
  std::optional<int> positionOf(const std::shared_ptr<const LibraryFunction>& function) const;

 private:
  int positionOf(const torch::jit::Node& node) const;
  void endAtBuckets(Definition& definition, const BuiltGraph& built);
  void noteSteps(const BuiltGraph& built);

  std::shared_ptr<torch::jit::Graph> graph_;
  Lifetimes lifetimes_;
  std::vector<int> stored_inputs_;
  std::vector<torch::jit::Node*> nodes_;
  mutable std::mutex mutex_;
  std::unordered_map<std::string, Fallback> refusals_;
  std::map<std::weak_ptr<const LibraryFunction>, int, std::owner_less<>> steps_;
};

}  // namespace tsfuser
