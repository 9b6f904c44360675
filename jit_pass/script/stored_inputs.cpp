#include "jit_pass/script/stored_inputs.h"

#include <algorithm>

#include "jit_pass/script/fusible.h"
#include "jit_pass/script/graph_walk.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

// The mark is a name, as copies of a graph keep the names of its inputs. No script can give an argument this one.
constexpr const char* kStateName = "module.state";

bool isStored(const jit::Value* value) {
  const jit::Node* node = value->node();
  if (isModuleState(value) || value->type()->kind() == c10::TypeKind::StringType) {
    return true;
  }
  if (isOneOf(node, {prim::DictConstruct, prim::ListConstruct, prim::TupleConstruct})) {
    return std::all_of(node->inputs().begin(), node->inputs().end(), isStored);
  }
  return isOneOf(node, {c10::aten::__getitem__, c10::aten::dict, prim::TupleIndex, prim::TupleUnpack, prim::ListUnpack,
                        prim::unchecked_cast, prim::profile}) &&
         !node->inputs().empty() && isStored(node->input(0));
}

}  // namespace

void markAsModuleState(jit::Value& input) {
  input.setDebugName(kStateName);
}

bool isModuleState(const jit::Value* value) {
  return isOneOf(value->node(), {prim::Constant, prim::GetAttr}) ||
         (value->node()->kind() == prim::Param && value->debugNameBase() == kStateName);
}

std::vector<int> findStoredInputs(const jit::Node& group) {
  std::vector<int> stored;
  for (size_t k = 1; k < group.inputs().size(); ++k) {
    if (isTensor(group.input(k)) && isStored(group.input(k))) {
      stored.push_back(static_cast<int>(k) - 1);
    }
  }
  return stored;
}

bool takesTables(jit::Graph& program) {
  const std::vector<jit::Node*> nodes = allNodes(program);
  return std::any_of(nodes.begin(), nodes.end(), [](const jit::Node* node) { return propertiesOf(node).takes_tables; });
}

}  // namespace tsfuser
