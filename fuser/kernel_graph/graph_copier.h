#pragma once

#include "fuser/kernel_graph/kernel_graph.h"

namespace tsfuser {

// Copies nodes from one KernelGraph into another, at other coordinates. Splitting an axis, unrolling one and joining
// two kernels are all such copies. Conditions that the new coordinates decide fold away, with the branches not taken.
class GraphCopier {
 public:
  // Gives the value of a load, whose indices are those of the new graph, or null to have it read memory.
  using LoadForwarder = std::function<const KernelNode*(const node::Access&)>;

  // Gives the address of a load or a store, whose indices are those of the new graph.
  using AccessMover = std::function<Index(const node::Access&)>;

  // `coordinates` has an index of `into` for each axis of `from`. They may be out of range where `predicate` fails, and
  // there the copy touches no memory and adds nothing to a reduction. If `from` has reduced axes, only the
  // coordinates along those may be out of range.
  GraphCopier(const KernelGraph& from, KernelGraph& into, const Indices& coordinates, const Index& predicate = 1);

  // Takes `by` as the copy of `node`.
  void replace(const KernelNode* node, const KernelNode* by) { copies_[node->id] = by; }
  void forwardLoads(LoadForwarder forwarder) { forwarder_ = std::move(forwarder); }
  void moveAccesses(AccessMover mover) { mover_ = std::move(mover); }

  // `node` is not a store.
  const KernelNode* copy(const KernelNode* node);
  // Copies a check, or a store that is then made at each point along `store_axes`.
  void copyRoot(const KernelNode* root, AxisSet store_axes);
  void copyRoots(AxisSet store_axes);
  // Any lookups in `index` belong to nodes that have been copied.
  Index copy(const Index& index) const;

 private:
  const KernelNode* nextOperand(const KernelNode& node) const;
  KernelNode::Operation translate(const KernelNode& node);
  Index restricted(const Index& predicate, AxisSet axes) const;
  const KernelNode* make(const KernelNode& node);

  const KernelGraph& from_;
  KernelGraph& into_;
  Index predicate_;
  std::unordered_map<Index, Index> variables_;
  KernelNodes copies_;  // by id
  LoadForwarder forwarder_;
  AccessMover mover_;
};

}  // namespace tsfuser
