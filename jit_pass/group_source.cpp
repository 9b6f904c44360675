#include "jit_pass/group_source.h"

#include <algorithm>
#include <set>

#include "jit_pass/autograd/library_steps.h"
#include "jit_pass/autograd/partial_gradients.h"
#include "jit_pass/needs_gradients.h"
#include "jit_pass/script/graph_walk.h"

namespace tsfuser {
namespace {

using Method = Fallback::Method;

constexpr const char* kFullBucket = "it ends an autograd node, so that the gradients of many parameters arrive in turn";

}  // namespace

GroupSource::GroupSource(const GroupProgram& program)
    : graph_(program.graph),
      lifetimes_(program.lifetimes),
      stored_inputs_(program.stored_inputs),
      nodes_(allNodes(*graph_)) {}

void GroupSource::build(Definition& definition) {
  definition.allowTables(stored_inputs_);
  try {
    const BuiltGraph built = buildGraph(*graph_, definition);
    noteSteps(built);
    if (recordsGradients(definition.arguments())) {
      endAtBuckets(definition, built);
      checkLibraryStepsMayBeHidden(definition, built.results, built.library_results, lifetimes_);
      warnOfPartialGradients(definition, built.results, lifetimes_);
    }
  } catch (const UnsupportedNode& refusal) {
    const int position = positionOf(refusal.node());
    const std::lock_guard<std::mutex> lock(mutex_);
    refusals_.emplace(refusal.what(), Fallback{{position}, Method::Carve, /*is_counted=*/!refusal.endsGroup()});
    throw;
  }
}

std::optional<Fallback> GroupSource::withoutRefusedNode(const std::string& reason) const {
  const std::lock_guard<std::mutex> lock(mutex_);
  const auto found = refusals_.find(reason);
  return found != refusals_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<int> GroupSource::positionOf(const std::shared_ptr<const LibraryFunction>& function) const {
  const std::lock_guard<std::mutex> lock(mutex_);
  const auto found = steps_.find(function);
  return found != steps_.end() ? std::optional(found->second) : std::nullopt;
}

int GroupSource::positionOf(const torch::jit::Node& node) const {
  return static_cast<int>(std::find(nodes_.begin(), nodes_.end(), &node) - nodes_.begin());
}

void GroupSource::endAtBuckets(Definition& definition, const BuiltGraph& built) {
  std::set<int> ends;
  for (const size_t k : findBucketEnds(definition, built.library_results)) {
    ends.insert(positionOf(*built.library_nodes[k]));
  }
  if (!ends.empty()) {
    const std::lock_guard<std::mutex> lock(mutex_);
    refusals_.emplace(kFullBucket, Fallback{{ends.begin(), ends.end()}, Method::Separate, /*is_counted=*/false});
    throw Unsupported(kFullBucket);
  }
}

void GroupSource::noteSteps(const BuiltGraph& built) {
  const std::lock_guard<std::mutex> lock(mutex_);
  // The steps of a variant that was refused or dropped are gone.
  for (auto step = steps_.begin(); step != steps_.end();) {
    step = step->first.expired() ? steps_.erase(step) : std::next(step);
  }
  for (const auto& [function, node] : built.steps) {
    steps_.emplace(function, positionOf(*node));
  }
}

}  // namespace tsfuser
