// The scatters that are library steps. The gradient of a maximum or a minimum is generated code.

#include <numeric>

#include "fuser/ops/arithmetic.h"
#include "fuser/ops/indexing.h"
#include "fuser/ops/library.h"
#include "jit_pass/ops/indexing_rows.h"
#include "jit_pass/ops/library_call.h"

namespace tsfuser {
namespace {

enum Role : uint8_t { kBase, kIndex, kSource };

// The elements that equal an extreme share its gradient. As in eager, one of the base counts among them even where it
// took no part.
Tensors extremeGradients(const Expr& expr, TensorView* gradient, int axis, bool includes_base) {
  TensorView* index = expr.operands[kIndex];
  const Term base_wins = convert(eq(expr.operands[kBase], expr.output), gradient->dtype());
  const Term source_wins = convert(eq(expr.operands[kSource], gather(expr.output, axis, index)), gradient->dtype());
  const Term share = Term(gradient) / scatterAdd(base_wins, axis, index, source_wins);
  TensorView* of_base = base_wins * share;
  return {includes_base ? of_base : scatter(of_base, axis, index, constant(0.0, gradient->dtype())), nullptr,
          source_wins * gather(share, axis, index)};
}

}  // namespace

TensorView* scatterByLibrary(const Call& call, TensorView* base, int axis, TensorView* index, TensorView* source,
                             const std::string& reduction, bool includes_base) {
  leaveGradientToPyTorchUnless(reduction != "prod" || !call.tracksGradientsOf({base, source}),
                               "tsfuser has no rule for it");
  const GradientRule rule{[](size_t, size_t operand) { return operand != kIndex; },
                          [=](const Expr& expr, TensorView* gradient, const GradientRule::Wanted&) {
                            return extremeGradients(expr, gradient, axis, includes_base);
                          }};
  const BoundOp op({"aten::scatter_reduce", "two"},
                   {{"dim", axis}, {"reduce", reduction}, {"include_self", includes_base}}, {"self", "index", "src"});
  std::vector<int> order(base->rank());
  std::iota(order.begin(), order.end(), 0);
  const LibraryCall::Operand strided{OperandLayouts::Strided, order};
  const auto step = std::make_shared<LibraryCall>(
      LibraryCall{makeLibraryFunction("scatter_reduce", op, rule), {strided, strided, strided}, {order}});
  return callLibrary(step, {base, index, source}, {{base->dtype(), base->sizes()}})[0];
}

}  // namespace tsfuser
