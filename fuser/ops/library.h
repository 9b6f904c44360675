#pragma once

// Library steps. Their operands and results are in memory, so 16-bit floats have their own type here and not Float.

#include "fuser/ir/fusion.h"
#include "fuser/ir/library_call.h"

namespace tsfuser {

struct LibraryResult {
  DataType dtype;
  Indices sizes;
};

// The results of `call`. No operand and no result is empty.
Tensors callLibrary(const std::shared_ptr<const LibraryCall>& call, const Tensors& operands,
                    const std::vector<LibraryResult>& results);

// All the results of the step that `expr` gives one of, in order.
Tensors resultsOfStep(const Expr& expr);

// Library steps run in the order of this number, which is the program's. A step that a pass makes in place of other
// work stands where the first tensor stood that it now defines.
int64_t positionOfStep(const TensorView& result);

// The strides of a result of a library step.
Indices libraryResultStrides(const TensorView& result);

// The one tensor that holds `value` in `dtype`.
TensorView* converted(TensorView* value, DataType dtype);
// The same, but the conversion goes beneath the views that `value` is made by, so that all the views of
// one tensor are views of one stored tensor.
TensorView* asStored(TensorView* value, DataType dtype);

// The function behind matrixProduct. Its operands are the two factors, and then the addend if there is one.
class MatrixProduct final : public LibraryFunction {
 public:
  using LibraryFunction::LibraryFunction;

  bool passesGradient(size_t /*result*/, size_t /*operand*/) const override { return true; }
  Tensors gradients(const Expr& expr, TensorView* gradient, const std::vector<bool>& wanted) const override;
};

// The product of an [m, k] and a [k, n] matrix, or of two equally long batches of such. All operands have one floating
// type. `addend` is null, or is added to each row of a single product.
TensorView* matrixProduct(TensorView* left, TensorView* right, TensorView* addend = nullptr,
                          std::shared_ptr<const LibraryFunction> differentiated = nullptr);

}  // namespace tsfuser
