#pragma once

#include "fuser/ir/copier.h"

namespace tsfuser {

// A Copier for unscheduled tensors that makes each one by calling its primitive op again. The copy thus works out its
// axes from its new operands, so a tensor may be bound to one that is expanded along other axes.
class Rebuilder : public Copier {
 public:
  using Copier::Copier;

 private:
  TensorView* copyDefinition(const TensorView& tensor, Tensors operands) override;
  // What it copies was made by tsfuser, so this is an InternalError.
  [[noreturn]] void throwUnbound(const std::string& message) const override;
  TensorView* callPrimitive(const TensorView& tensor, const Tensors& operands);
  TensorView* callLibraryAgain(const Expr& expr, const Tensors& operands);
};

// The axes that a Reduce reduces, by their places in its operand.
std::vector<int> reducedAxes(const TensorView& reduction);

}  // namespace tsfuser
