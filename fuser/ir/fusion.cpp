#include "fuser/ir/fusion.h"

#include <algorithm>
#include <unordered_set>

#include "fuser/error.h"

namespace tsfuser {
namespace {

thread_local Fusion* current_fusion = nullptr;

Layout denseLayout(const TensorView& tensor) {
  Indices extents;
  Layout layout;
  for (const IterDomain* axis : tensor.axes()) {
    extents.push_back(axis->size());
    layout.contiguity.push_back(axis->size() == 1 ? std::nullopt : std::optional(true));
  }
  layout.strides = denseStrides(extents);
  return layout;
}

}  // namespace

void Fusion::addInput(TensorView* tensor) {
  TSFUSER_CHECK(tensor->fusion() == this, "{} belongs to another Fusion", tensor->name());
  TSFUSER_CHECK(tensor->definition() == nullptr, "{} is computed, so it cannot be an input", tensor->name());
  TSFUSER_CHECK(std::count(inputs_.begin(), inputs_.end(), tensor) == 0, "{} is an input already", tensor->name());
  if (tensor->memory_type_ != MemoryType::Parameter) {
    tensor->memory_type_ = MemoryType::Global;
  }
  inputs_.push_back(tensor);
}

void Fusion::addOutput(TensorView* tensor) {
  TSFUSER_CHECK(tensor->fusion() == this, "{} belongs to another Fusion", tensor->name());
  if (tensor->definition() != nullptr) {
    tensor->memory_type_ = MemoryType::Global;
    if (tensor->layout_.strides.empty()) {
      const int64_t alignment = tensor->layout_.alignment;
      tensor->layout_ = denseLayout(*tensor);
      tensor->layout_.alignment = alignment;
    }
  }
  outputs_.push_back(tensor);
}

bool Fusion::isOutput(const TensorView* tensor) const {
  return std::find(outputs_.begin(), outputs_.end(), tensor) != outputs_.end();
}

Tensors Fusion::liveTensors() const {
  Tensors roots = kept_;
  roots.insert(roots.end(), outputs_.begin(), outputs_.end());
  return dependencyOrder(roots);
}

void Fusion::approximateSince(size_t first) {
  for (size_t k = first; k < exprs_.size(); ++k) {
    exprs_[k].approximate = true;
  }
}

IterDomain* Fusion::newAxis(IterType type, const Index& size) {
  return &axes_.emplace_back(static_cast<int64_t>(axes_.size()), type, size);
}

TensorView* Fusion::newTensor(DataType dtype, const Domain& root) {
  return &tensors_.emplace_back(this, static_cast<int64_t>(tensors_.size()), dtype, root);
}

TensorView* Fusion::define(TensorView* output, Expr expr) {
  for (const TensorView* operand : expr.operands) {
    TSFUSER_CHECK(operand->fusion() == this, "{} belongs to another Fusion", operand->name());
  }
  if (Expr* old = output->definition_) {
    for (TensorView* operand : old->operands) {
      operand->uses_.erase(std::remove(operand->uses_.begin(), operand->uses_.end(), old), operand->uses_.end());
    }
  }
  expr.output = output;
  Expr* added = &exprs_.emplace_back(std::move(expr));
  for (TensorView* operand : added->operands) {
    if (operand->uses_.empty() || operand->uses_.back() != added) {
      operand->uses_.push_back(added);
    }
  }
  output->definition_ = added;
  return output;
}

void Fusion::replaceOperand(Expr* expr, TensorView* from, TensorView* to) {
  std::replace(expr->operands.begin(), expr->operands.end(), from, to);
  from->uses_.erase(std::remove(from->uses_.begin(), from->uses_.end(), expr), from->uses_.end());
  if (std::count(to->uses_.begin(), to->uses_.end(), expr) == 0) {
    to->uses_.push_back(expr);
  }
}

Tensors dependencyOrder(const Tensors& roots) {
  Tensors order;
  std::unordered_set<const TensorView*> seen;
  std::vector<std::pair<TensorView*, size_t>> path;  // a tensor, and how many of its operands are done
  for (TensorView* root : roots) {
    if (seen.insert(root).second) {
      path.emplace_back(root, 0);
    }
    while (!path.empty()) {
      auto& [tensor, done] = path.back();
      const Expr* definition = tensor->definition();
      if (definition == nullptr || done == definition->operands.size()) {
        order.push_back(tensor);
        path.pop_back();
      } else if (TensorView* operand = definition->operands[done++]; seen.insert(operand).second) {
        path.emplace_back(operand, 0);
      }
    }
  }
  return order;
}

FusionGuard::FusionGuard(Fusion* fusion) : previous_(current_fusion) {
  current_fusion = fusion;
}

FusionGuard::~FusionGuard() {
  current_fusion = previous_;
}

Fusion& FusionGuard::current() {
  TSFUSER_CHECK(current_fusion != nullptr, "no Fusion is being built: make a FusionGuard first");
  return *current_fusion;
}

}  // namespace tsfuser
