#pragma once

// The edits from which the scheduling primitives are made. Not for users.

#include "fuser/ir/axis_map.h"

namespace tsfuser {

class ScheduleEditor {
 public:
  // Makes the first loops of `target` the counterparts of `loops`, which are loops of its producer or consumer
  // `reference`. Transforms in the way are undone, unless computeAt or rFactor has fixed them: that is a UserError.
  static void takeLoops(TensorView& target, const TensorView& reference, const Domain& loops);

  // The loops of `reference` that are made from at least one axis of its producer or consumer `target`.
  static Domain loopsInCommon(const TensorView& target, const TensorView& reference);

  static void setComputeAt(TensorView& tensor, int position) { tensor.compute_at_ = position; }

  // Gives `to` the schedule of `from`, whose root must be like its own. `translate` makes each size and factor.
  static void copySchedule(const TensorView& from, TensorView& to, const std::function<Index(const Index&)>& translate);

  // Moves the definition and the axes of `tensor` to a new tensor, which is returned. `tensor` is left to be defined.
  static TensorView* moveDefinition(TensorView& tensor);
  // Makes the logical domain of the reduction `partial` keep every reduced loop that is not in `factored`.
  static void keepUnfactored(TensorView& partial, const Domain& factored);
  // Gives `tensor` a new definition over the unscheduled axes `root`, and the loops of its first operand.
  static void redefine(TensorView& tensor, const Domain& root, Expr expr);

 private:
  static void undo(TensorView& tensor, const IterDomain* axis, const TensorView& reference);
};

// Puts back the schedules of the tensors that it was shown, unless it is told to keep the changes.
class ScheduleTransaction {
 public:
  ScheduleTransaction() = default;
  ScheduleTransaction(const ScheduleTransaction&) = delete;
  ScheduleTransaction& operator=(const ScheduleTransaction&) = delete;
  ~ScheduleTransaction();

  TensorView& edit(TensorView& tensor);
  void commit() { saved_.clear(); }

 private:
  std::vector<std::pair<TensorView*, TensorView>> saved_;
};

}  // namespace tsfuser
