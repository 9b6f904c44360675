#include "fuser/kernel_graph/graph_copier.h"

#include <algorithm>

#include "fuser/error.h"
#include "fuser/ops/primitives.h"
#include "fuser/overloaded.h"

namespace tsfuser {

GraphCopier::GraphCopier(const KernelGraph& from, KernelGraph& into, const Indices& coordinates, const Index& predicate)
    : from_(from), into_(into), predicate_(predicate), copies_(from.nodeCount(), nullptr) {
  TSFUSER_ASSERT(coordinates.size() == from.axes().size(), "{} coordinates for {} axes", coordinates.size(),
                 from.axes().size());
  for (size_t k = 0; k < coordinates.size(); ++k) {
    variables_.emplace(from.axes()[k].variable, coordinates[k]);
  }
}

Index GraphCopier::copy(const Index& index) const {
  if (index.isHost()) {
    return index;
  }
  return substitute(index, [&](const Index& leaf) { return leaf.isHost() ? leaf : variables_.at(leaf); });
}

// An operand that must be copied before `node` can be, or null.
const KernelNode* GraphCopier::nextOperand(const KernelNode& node) const {
  const auto isMissing = [&](const KernelNode* operand) { return copies_[operand->id] == nullptr; };
  if (node.isOp(Op::Where)) {
    if (const KernelNode* condition = copies_[node.operands[0]->id]; condition && condition->is<node::Constant>()) {
      const KernelNode* taken = node.operands[isTrue(*condition) ? 1 : 2];
      return isMissing(taken) ? taken : nullptr;
    }
  }
  const auto missing = std::find_if(node.operands.begin(), node.operands.end(), isMissing);
  return missing == node.operands.end() ? nullptr : *missing;
}

KernelNode::Operation GraphCopier::translate(const KernelNode& node) {
  const size_t first = node.operands.size() - node.lookups.size();
  for (size_t k = 0; k < node.lookups.size(); ++k) {
    const Index& variable = node.lookups[k];
    variables_[variable] = into_.lookup(copies_[node.operands[first + k]->id], variable.node()->operands[0]);
  }
  return rewriteIndices(node.operation, [&](const Index& index) { return copy(index); });
}

// The predicate of an operation that varies along `axes` of the old graph. What is the same at all the points that the
// copier's predicate tells apart is safe at each of them.
Index GraphCopier::restricted(const Index& predicate, AxisSet axes) const {
  const AxisSet limited = from_.reduced() == 0 ? from_.all() : from_.reduced();
  return (axes & limited) == 0 ? predicate : allOf({predicate, predicate_});
}

const KernelNode* GraphCopier::make(const KernelNode& node) {
  KernelNodes operands;
  for (const KernelNode* operand : node.operands) {
    operands.push_back(copies_[operand->id]);
  }
  return std::visit(
      Overloaded{
          [&](const node::Constant& constant) { return into_.constant(constant.number, node.dtype); },
          [&](const node::Scalar& scalar) {
            return into_.load({scalar.buffer, 0, 1});
          },
          [&](const node::IndexValue& value) { return into_.indexValue(value.index, node.dtype); },
          [&](const node::RaggedCoordinate& ragged) {
            return into_.raggedCoordinate(operands[0], ragged.total_length);
          },
          [&](const node::Elementwise& op) { return into_.elementwise(op.op, node.dtype, operands, op.approximate); },
          [&](const node::Load& load) {
            const node::Access access{load.buffer, mover_ ? mover_(load) : load.address,
                                      restricted(load.predicate, node.axes)};
            const KernelNode* forwarded = forwarder_ ? forwarder_(access) : nullptr;
            return forwarded != nullptr ? forwarded : into_.load(access);
          },
          [&](const node::Check& check) {
            return into_.check({check.bound, restricted(check.predicate, node.axes)}, operands[0]);
          },
          [&](const node::Reduce& reduce) {
            const KernelNode* identity = into_.constant(reductionIdentity(reduce.op, node.dtype), node.dtype);
            return into_.reduce(reduce, into_.select(predicate_, operands[0], identity));
          },
          [&](const node::Scan& scan) { return into_.scan(scan, operands); },
          [](const auto&) -> const KernelNode* {
            throw InternalError("tsfuser internal error: a store has no value");
          }},
      translate(node));
}

const KernelNode* GraphCopier::copy(const KernelNode* node) {
  // A chain of nodes can be thousands long, so this keeps a stack of its own.
  KernelNodes path{node};
  while (copies_[node->id] == nullptr) {
    if (const KernelNode* operand = nextOperand(*path.back())) {
      path.push_back(operand);
    } else {
      copies_[path.back()->id] = make(*path.back());
      path.pop_back();
    }
  }
  return copies_[node->id];
}

void GraphCopier::copyRoot(const KernelNode* root, AxisSet store_axes) {
  if (!root->is<node::Store>()) {
    copy(root);
    return;
  }
  std::for_each(root->operands.begin() + 1, root->operands.end(), [&](const KernelNode* lookup) { copy(lookup); });
  auto store = std::get<node::Store>(translate(*root));
  store.address = mover_ ? mover_(store) : store.address;
  store.predicate =
      from_.reduced() == 0 ? allOf({store.predicate, predicate_}) : restricted(store.predicate, root->axes);
  if (store.predicate != 0) {
    into_.store(store, copy(root->operands[0]), store_axes);
  }
}

void GraphCopier::copyRoots(AxisSet store_axes) {
  for (const KernelNode* root : from_.roots()) {
    copyRoot(root, store_axes);
  }
}

}  // namespace tsfuser
