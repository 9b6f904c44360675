#include "jit_pass/pass_log.h"

#include <set>

#include "jit_pass/script/fusible.h"
#include "jit_pass/script/graph_walk.h"
#include "jit_pass/script/group_node.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

thread_local PassLog* innermost = nullptr;

bool holdsTensor(const c10::TypePtr& type) {
  const auto contained = type->containedTypes();
  return type->kind() == c10::TypeKind::TensorType || std::any_of(contained.begin(), contained.end(), holdsTensor);
}

}  // namespace

bool isTensorOp(const jit::Node* node) {
  if (isGroup(node) || (node->kind().is_prim() && !isOneOf(node, {c10::prim::ConstantChunk, c10::prim::PythonOp})) ||
      isOneOf(node, {c10::aten::append, c10::aten::__getitem__})) {
    return false;
  }
  const auto outputs = node->outputs();
  const bool gives_tensor =
      std::any_of(outputs.begin(), outputs.end(), [](const jit::Value* output) { return holdsTensor(output->type()); });
  return propertiesOf(node).reads_number || (gives_tensor && fusibleKind(node) != OpKind::Host);
}

PassLog::PassLog() : outer_(std::exchange(innermost, this)) {}

PassLog::~PassLog() {
  innermost = outer_;
}

PassLog* PassLog::current() {
  return innermost;
}

void PassLog::leaveOut(const jit::Node* node, std::string reason) {
  if (isTensorOp(node)) {
    unfused.push_back({node->kind().toQualString(), sourceLineOf(node), std::move(reason)});
  }
}

void PassLog::leaveOutAll(jit::Graph& graph, const std::string& reason) {
  for (const jit::Node* node : allNodes(graph)) {
    leaveOut(node, reason);
  }
}

void PassLog::addUnheard(jit::Graph& executed) {
  std::set<std::tuple<std::string, std::string, int64_t>> heard;
  for (const UnfusedOp& op : unfused) {
    heard.emplace(op.op, op.where.file, op.where.line);
  }
  const std::vector<jit::Node*> nodes = allNodes(executed);
  const char* reason = std::any_of(nodes.begin(), nodes.end(), isGroup)
                           ? "tsfuser.optimize left it out: it is alone, or only a view, or its list of tensors or its "
                             "device keeps it from its neighbours"
                           : "it needs gradients, so TorchScript hides it from fusers; see tsfuser.optimize";
  for (const jit::Node* node : nodes) {
    const SourceLine where = sourceLineOf(node);
    if (heard.count({node->kind().toQualString(), where.file, where.line}) == 0) {
      leaveOut(node, fusibleKind(node) ? reason : kNoFusedForm);
    }
  }
}

}  // namespace tsfuser
