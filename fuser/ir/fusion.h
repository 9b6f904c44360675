#pragma once

#include <deque>
#include <memory>
#include <unordered_map>

#include "fuser/ir/tensor_view.h"

namespace tsfuser {

// A dataflow graph of tensors. It owns its tensors, axes and expressions.
class Fusion {
 public:
  Fusion() : Fusion(std::make_shared<IndexContext>()) {}
  explicit Fusion(std::shared_ptr<IndexContext> indices) : indices_(std::move(indices)) {}
  Fusion(const Fusion&) = delete;
  Fusion& operator=(const Fusion&) = delete;

  IndexContext& indices() const { return *indices_; }
  const std::shared_ptr<IndexContext>& sharedIndices() const { return indices_; }

  void addInput(TensorView* tensor);
  // Without a layout of its own, an output is dense and row-major.
  void addOutput(TensorView* tensor);
  const Tensors& inputs() const { return inputs_; }
  const Tensors& outputs() const { return outputs_; }
  bool isOutput(const TensorView* tensor) const;

  // Has `check`, a CheckIndex, computed even if no output needs it.
  void keep(TensorView* check) { kept_.push_back(check); }

  // Every tensor that is kept or that an output needs, each after its operands.
  Tensors liveTensors() const;

  // All expressions, in the order made.
  size_t exprCount() const { return exprs_.size(); }
  Expr* expr(size_t k) { return &exprs_[k]; }
  // Allows hardware approximations in the expressions made since exprCount() was `first`.
  void approximateSince(size_t first);

  // Axis ids are below this.
  size_t axisCount() const { return axes_.size(); }
  IterDomain* newAxis(IterType type, const Index& size);
  // A tensor with no definition yet.
  TensorView* newTensor(DataType dtype, const Domain& root);
  // Makes `expr` the definition of `output`, in place of any other.
  TensorView* define(TensorView* output, Expr expr);
  void replaceOperand(Expr* expr, TensorView* from, TensorView* to);

 private:
  std::shared_ptr<IndexContext> indices_;
  std::deque<IterDomain> axes_;
  std::deque<TensorView> tensors_;
  std::deque<Expr> exprs_;
  Tensors inputs_;
  Tensors outputs_;
  Tensors kept_;
};

// Every tensor that `roots` need, each after its operands.
Tensors dependencyOrder(const Tensors& roots);

// Names the Fusion that ops with no tensor operand add to, on this thread, for as long as it lives.
class FusionGuard {
 public:
  explicit FusionGuard(Fusion* fusion);
  ~FusionGuard();
  FusionGuard(const FusionGuard&) = delete;
  FusionGuard& operator=(const FusionGuard&) = delete;

  static Fusion& current();

 private:
  Fusion* previous_;
};

}  // namespace tsfuser
