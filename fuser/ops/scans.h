#pragma once

#include "fuser/ir/fusion.h"
#include "fuser/ir/library_call.h"
#include "fuser/ir/scan_kind.h"

namespace tsfuser {

// The function behind a long scan. No thread can work out one element of its result alone, so that is planned as the
// result of a library step is, whether a library or a generated kernel fills it.
class Scan final : public LibraryFunction {
 public:
  Scan(ScanKind how, int along, bool backwards, bool generated)
      : LibraryFunction(scanName(how)), kind(how), axis(along), is_reversed(backwards), is_generated(generated) {}

  bool passesGradient(size_t /*result*/, size_t /*operand*/) const override { return true; }
  Tensors gradients(const Expr& expr, TensorView* gradient, const std::vector<bool>& wanted) const override;

  const ScanKind kind;
  const int axis;
  const bool is_reversed;  // whether it starts from the end of the axis
  const bool is_generated;
};

// The scan that defines `tensor`, if a generated kernel does it, and otherwise null.
const Scan* generatedScan(const TensorView& tensor);

// Each element of `x` combined with all before it along `axis`. `x` is not empty, and is no 16-bit float.
// The first takes an axis of constant length, and writes the scan out as arithmetic.
TensorView* shortScan(ScanKind kind, TensorView* x, int axis);
TensorView* longScan(ScanKind kind, TensorView* x, int axis, bool is_generated);

}  // namespace tsfuser
