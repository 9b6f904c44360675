#include "jit_pass/script/group_node.h"

#include "jit_pass/script/graph_walk.h"

namespace tsfuser {

c10::Symbol groupKind(bool is_pure) {
  static const c10::Symbol pure = c10::Symbol::fromQualString("tsfuser::group");
  static const c10::Symbol impure = c10::Symbol::fromQualString("tsfuser::impure_group");
  return is_pure ? pure : impure;
}

bool isGroup(const torch::jit::Node* node) {
  return isOneOf(node, {groupKind(true), groupKind(false)});
}

}  // namespace tsfuser
