#include "jit_pass/script/call_stacks.h"

#include <torch/csrc/jit/api/function_impl.h>

#include <mutex>

#include "jit_pass/script/graph_walk.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

jit::Function* standInFor(const std::string& name) {
  static auto* const mutex = new std::mutex;
  static auto* const functions = new std::unordered_map<std::string, std::unique_ptr<jit::GraphFunction>>;
  const std::lock_guard<std::mutex> lock(*mutex);
  std::unique_ptr<jit::GraphFunction>& function = (*functions)[name];
  if (!function) {
    function = std::make_unique<jit::GraphFunction>(c10::QualifiedName(name), std::make_shared<jit::Graph>(), nullptr);
  }
  return function.get();
}

using Copies = std::unordered_map<jit::InlinedCallStackPtr, jit::InlinedCallStackPtr>;

jit::InlinedCallStackPtr detached(const jit::InlinedCallStackPtr& call, Copies& copies) {
  if (const auto found = copies.find(call); found != copies.end()) {
    return found->second;
  }
  jit::Function* function = standInFor(call->function_name().empty() ? "unknown" : call->function_name());
  auto copy = c10::make_intrusive<jit::InlinedCallStack>(function, call->source_range(), call->module_instance());
  if (const std::optional<jit::InlinedCallStackPtr> callee = call->callee()) {
    copy->setCallee(detached(*callee, copies));
  }
  return copies[call] = copy;
}

}  // namespace

void detachCallStacks(jit::Graph& graph) {
  Copies copies;
  for (jit::Node* node : allNodes(graph)) {
    if (const std::optional<jit::InlinedCallStackPtr> calls = node->callstack()) {
      node->setCallStack(detached(*calls, copies));
    }
  }
}

}  // namespace tsfuser
