#pragma once

#include <map>
#include <string>
#include <utility>

#include "fuser/ir/contiguity.h"
#include "fuser/ir/expr.h"
#include "fuser/ir/iter_domain.h"

namespace tsfuser {

class Fusion;

enum class MemoryType : uint8_t {
  Local,      // registers
  Shared,     // shared by a block
  Global,     // an input or output in device memory
  Parameter,  // a rank-0 input that is passed by value
};

constexpr int64_t kMaxVectorBytes = 16;

// Where the elements of a tensor in global memory lie.
struct Layout {
  Indices strides;  // in elements; 0 on broadcast axes
  Contiguity contiguity;
  int64_t alignment = kMaxVectorBytes;  // of the first element, in bytes
};

// A tensor of a Fusion, with its schedule. Axis numbers may be negative, to count from the end.
//
// It has three lists of axes: root (as its definition sees it), logical (as its consumers see it; differs after
// rFactor) and loop (as scheduled). Splits and merges lead from the first through the second to the third.
class TensorView {
 public:
  TensorView(Fusion* fusion, int64_t id, DataType dtype, const Domain& root);

  Fusion* fusion() const { return fusion_; }
  int64_t id() const { return id_; }
  // For messages, the printed IR and generated source: `t` and the id, unless it is a copy of another Fusion's tensor.
  std::string name() const;
  void setName(std::string name) { name_ = std::move(name); }
  DataType dtype() const { return dtype_; }
  // Null for an input.
  Expr* definition() const { return definition_; }
  bool isMadeBy(ExprKind kind) const { return definition_ != nullptr && definition_->kind == kind; }
  bool isMadeBy(Op op) const { return definition_ != nullptr && definition_->applies(op); }
  // Operand `k` of its definition.
  TensorView* operand(size_t k = 0) const { return definition_->operands[k]; }
  const std::vector<Expr*>& uses() const { return uses_; }

  const Domain& root() const { return root_; }
  const Domain& logical() const { return logical_; }
  const Domain& loop() const { return loop_; }
  const std::vector<Transform>& transforms() const { return transforms_; }
  // The logical axes that are not reduced, and their number and sizes: the tensor as a consumer sees it.
  Domain axes() const;
  int rank() const;
  Indices sizes() const;

  MemoryType memoryType() const { return memory_type_; }
  void setMemoryType(MemoryType type);
  const Layout& layout() const { return layout_; }
  void setLayout(Layout layout);
  // The contiguity flag of a logical axis. Asking it of a broadcast axis is an internal error.
  bool isContiguous(int axis) const;

  // Scheduling. These number the loop axes.
  int nDims() const { return static_cast<int>(loop_.size()); }
  IterDomain* axis(int axis) const;
  // Splits into [ceil(extent / factor), factor], or with `factor_is_inner` false into [factor, ceil(extent / factor)].
  TensorView* split(int axis, const Index& factor, bool factor_is_inner = true);
  // The merged axis takes the place of whichever of the two came first.
  TensorView* merge(int outer, int inner);
  TensorView* merge(int outer) { return merge(outer, outer + 1); }
  // Moves each axis named by a key to the place named by its value. The others keep their order.
  TensorView* reorder(const std::map<int, int>& old_to_new);
  // Computes this tensor, and those between it and `consumer`, inside the first `position` loops of `consumer`. Each
  // stops short of inner loops along axes that it lacks, and so do the tensors that it is made from.
  TensorView* computeAt(TensorView* consumer, int position);
  // Shares this tensor's own first `position` loops with all its consumers.
  TensorView* inlineAt(int position);
  // Takes the loops of `neighbour`, a producer or consumer, with their parallel types.
  TensorView* scheduleLike(const TensorView* neighbour);
  // The same, under its earlier name.
  TensorView* replayAs(const TensorView* neighbour) { return scheduleLike(neighbour); }
  // Moves the reduction over `axes` into a new producer, which is returned. This tensor reduces what is left.
  TensorView* rFactor(const std::vector<int>& axes);
  // A copy in registers between this tensor and its definition; the copy takes over the definition.
  TensorView* cacheBefore();
  // A copy in registers between this tensor and all its consumers.
  TensorView* cacheAfter();

  // How many leading loops it shares with every consumer.
  int computeAtPosition() const { return compute_at_; }
  // The most leading loops that any producer shares with it.
  int producerPosition() const;

  // Broadcast axes that the root lacks. They stand for loops that this tensor is computed in and does not vary along.
  const Domain& borrowedAxes() const { return borrowed_; }
  // How many of the transforms lead from root to logical.
  size_t rfactorTransforms() const { return rfactor_transforms_; }

 private:
  friend class Fusion;
  friend class ScheduleEditor;

  int wrapAxis(int axis) const;
  void checkNotShared(int axis, const char* action) const;

  Fusion* fusion_;
  int64_t id_;
  std::string name_;
  DataType dtype_;
  Expr* definition_ = nullptr;
  std::vector<Expr*> uses_;
  MemoryType memory_type_ = MemoryType::Local;
  Layout layout_;

  Domain root_;
  Domain logical_;
  Domain loop_;
  Domain borrowed_;
  std::vector<Transform> transforms_;
  size_t rfactor_transforms_ = 0;
  int compute_at_ = 0;
};

using Tensors = std::vector<TensorView*>;

// Gives the loops of `reference` to every computed tensor that is connected to it.
void propagateSchedule(const TensorView* reference);

}  // namespace tsfuser
