#include "fuser/kernel_graph/node.h"

#include "fuser/cost/cost_model.h"
#include "fuser/ops/primitive_table.h"
#include "fuser/overloaded.h"

namespace tsfuser {

const node::Access* KernelNode::access() const {
  if (is<node::Load>()) {
    return as<node::Load>();
  }
  return as<node::Store>();
}

const GlobalBuffer* KernelNode::buffer() const {
  if (is<node::Scalar>()) {
    return as<node::Scalar>()->buffer;
  }
  if (is<node::ColumnStore>()) {
    return as<node::ColumnStore>()->buffer;
  }
  return access() == nullptr ? nullptr : access()->buffer;
}

Indices KernelNode::indices() const {
  Indices found;
  rewriteIndices(operation, [&](const Index& index) { return found.emplace_back(index); });
  return found;
}

int64_t KernelNode::instructions() const {
  if (is<node::Elementwise>()) {
    return opCost(as<node::Elementwise>()->op);
  }
  if (is<node::Load>() && access()->predicate != 1) {
    return static_cast<int64_t>(cost::kLoadInstructions);
  }
  return is<node::Constant>() || is<node::Scalar>() ? 0 : 1;
}

KernelNode::Operation rewriteIndices(KernelNode::Operation operation,
                                     const std::function<Index(const Index&)>& rewrite) {
  const auto rewriteBoth = [&](Index& index, Index& predicate) {
    index = rewrite(index);
    predicate = rewrite(predicate);
  };
  std::visit(Overloaded{[&](node::IndexValue& value) { value.index = rewrite(value.index); },
                        [&](node::RaggedCoordinate& ragged) { ragged.coordinate = rewrite(ragged.coordinate); },
                        [&](node::Load& load) { rewriteBoth(load.address, load.predicate); },
                        [&](node::Store& store) { rewriteBoth(store.address, store.predicate); },
                        [&](node::Check& check) { rewriteBoth(check.bound, check.predicate); }, [](const auto&) {}},
             operation);
  return operation;
}

}  // namespace tsfuser
