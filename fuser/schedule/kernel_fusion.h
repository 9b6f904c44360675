#pragma once

#include <memory>

#include "fuser/ir/fusion.h"
#include "fuser/lower/choices.h"
#include "fuser/schedule/accesses.h"
#include "fuser/schedule/passes.h"

namespace tsfuser::schedule {

// A KernelGraph as a Fusion, with a tensor for each node. The schedulers work on it with the public scheduling
// primitives, so kernels that are scheduled by hand and automatically go through one lowering.
//
// The scheduler puts the graph's axes into groups, such as rows and columns, and each group becomes one loop. A tensor
// has either all the axes of a group or broadcasts in their place, so every tensor takes the same transforms.
class KernelFusion {
 public:
  // A tensor that computes a node, or carries its value from one kind of memory to another.
  struct Member {
    TensorView* tensor = nullptr;
    const KernelNode* node = nullptr;
    AxisSet axes = 0;
    int pass = 0;  // the number of reductions before it is computed
  };

  KernelFusion(const KernelGraph& graph, const std::shared_ptr<IndexContext>& context, std::vector<AxisOrder> groups,
               Persistence persistence = Persistence::Values);

  Fusion& fusion() const { return *fusion_; }
  // The buffer behind each input of the Fusion.
  const std::vector<const GlobalBuffer*>& buffers() const { return buffers_; }
  // The tensors that have loops, each after its operands. Each group is merged into one loop.
  std::vector<Member>& members() { return members_; }

  // Puts a copy of `member` between it and its consumers.
  Member& addCopyAfter(const Member& member);
  // Puts a copy between `store` and the value that it stores.
  Member& addCopyBefore(const Member& store);
  TensorView* inputFor(const GlobalBuffer* buffer);

  // Whether `member` has a consumer in a later pass, and so must be held across a reduction.
  bool outlivesPass(const Member& member) const;

  // Inlines each member as far as is useful. Loads, and values that are stored or used in several ways, stop at the
  // position that `outer` gives; the rest is computed in its consumers' innermost loop.
  void inlineMembers(const std::function<int(const Member&)>& outer);

  std::string scheduler;
  int64_t vector_width = 1;
  int64_t least_blocks = 0;  // that should fit a multiprocessor, which bounds the registers of a thread
  lower::Choices lowering;

 private:
  void mergeGroups(TensorView* tensor) const;
  AxisSet wholeGroups(AxisSet axes) const;
  Domain rootOver(AxisSet axes, AxisSet reduced) const;
  TensorView* define(const KernelNode& node, int pass);
  TensorView* addMember(TensorView* tensor, const KernelNode& node, AxisSet axes, int pass);
  Expr exprOf(const KernelNode& node, Tensors operands, bool has_loops);

  const KernelGraph& graph_;
  std::unique_ptr<Fusion> fusion_;
  std::vector<AxisOrder> groups_;
  std::vector<const GlobalBuffer*> buffers_;
  std::vector<Member> members_;
  std::unordered_map<const TensorView*, int> passes_;
  std::vector<std::map<int, TensorView*>> tensors_;  // for each node, by pass
};

}  // namespace tsfuser::schedule
