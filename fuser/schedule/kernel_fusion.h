#pragma once

#include <memory>

#include "fuser/schedule/accesses.h"
#include "fuser/schedule/passes.h"

namespace tsfuser::schedule {

// A KernelGraph as a Fusion, ready for the scheduling primitives.
//
// Its axes come in groups, and a tensor has either all the axes of a group or broadcasts in their place. So every
// tensor of rank above 0 takes the same transforms.
class KernelFusion {
 public:
  struct Member {
    TensorView* tensor = nullptr;
    const Value* value = nullptr;
    AxisSet axes = 0;
    int pass = 0;  // the number of reductions before it is computed
  };

  KernelFusion(const KernelGraph& graph, const std::shared_ptr<IndexContext>& context, std::vector<AxisOrder> groups,
               Persistence persistence = Persistence::Values);

  Fusion& fusion() const { return *fusion_; }
  // The array behind each input of the Fusion.
  const std::vector<const Array*>& arrays() const { return arrays_; }
  // The tensors that have loops, each after its operands. Each group is merged into one loop.
  std::vector<Member>& members() { return members_; }

  // Puts a copy of `member` between it and its consumers.
  Member& addCopyAfter(const Member& member);
  // Puts a copy between `store` and the value that it stores.
  Member& addCopyBefore(const Member& store);
  TensorView* inputFor(const Array* array);

  // Whether a consumer of `member` is computed after a reduction that comes after it.
  bool outlivesPass(const Member& member) const;

  // Inlines each member as far as is useful. Loads, and values that are stored or used in several ways, stop at the
  // position that `outer` gives; the rest is computed in its consumers' innermost loop.
  void inlineMembers(const std::function<int(const Member&)>& outer);

  std::string scheduler;
  int64_t vector_width = 1;
  int64_t least_blocks = 0;
  bool stages_short_rows = false;

 private:
  void mergeGroups(TensorView* tensor) const;
  AxisSet closure(AxisSet axes) const;
  Domain rootOver(AxisSet axes, AxisSet reduced) const;
  TensorView* define(const Value& value, int pass);
  TensorView* addMember(TensorView* tensor, const Value& value, AxisSet axes, int pass);
  Expr exprOf(const Value& value, Tensors operands, bool has_loops);

  const KernelGraph& graph_;
  std::unique_ptr<Fusion> fusion_;
  std::vector<AxisOrder> groups_;
  std::vector<const Array*> arrays_;
  std::vector<Member> members_;
  std::unordered_map<const TensorView*, int> passes_;
  std::vector<std::map<int, TensorView*>> tensors_;  // for each value, by pass
};

}  // namespace tsfuser::schedule
