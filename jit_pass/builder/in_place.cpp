#include "jit_pass/builder/in_place.h"

#include "fuser/ops/arithmetic.h"

namespace tsfuser {
namespace {

// Whether eager refuses to write `a` while it reads `b`, because they share some elements but are not the same view.
// Eager checks only dense tensors. For others that overlap, its result depends on the order of its loop, while a fused
// op reads every element before it writes any.
bool overlapsInPart(const Operand& a, const Operand& b) {
  if (a.storage() != b.storage() || a.isSameTensor(b) || a.isEmpty() || b.isEmpty() || !isDense(a) || !isDense(b)) {
    return false;
  }
  const Index a_end = a.offset() + a.numel();
  const Index b_end = b.offset() + b.numel();
  if (!holds(allOf({a.offset() < b_end, b.offset() < a_end}))) {
    return false;
  }
  return !sameSizes({a.offset(), a_end}, {b.offset(), b_end}) || !sameSizes(a.strides(), b.strides());
}

}  // namespace

void writeFirstArgument(const Call& call, TensorView* value) {
  const Operand target = call.tensor(0);
  TSFUSER_SUPPORT(!target.isDetached() || !call.tracksGradients(), "a detached tensor is written in place");
  for (int axis = 0; axis < target.rank(); ++axis) {
    TSFUSER_SUPPORT(target.strides()[axis] != 0 || target.sizes()[axis].hint() < 2,
                    "an expanded tensor is written in place");
  }
  for (size_t k = 1; k < call.size(); ++k) {
    TSFUSER_CHECK(!call.argument(k).isTensor() || !overlapsInPart(target, call.operand(k)),
                  "argument {} overlaps the tensor that is written", k);
  }
  TSFUSER_CHECK(sameSizes(broadcastSizes(target.sizes(), value->sizes()), target.sizes()),
                "the result does not have the shape of the tensor that is written");
  target.write(value);
}

TensorView* withZeroGradient(const Call& call, TensorView* value, const Operand& tensor) {
  if (!call.tracksGradients() || !c10::isFloatingType(tensor.dtype())) {
    return value;
  }
  return where(true, cast(value, computeTypeOf(tensor.dtype())), sign(tensor.value()));
}

Operand finishInPlace(const Call& call) {
  Operand target = call.tensor(0);
  const Operand result = call.results().at(0).operand();
  if (!result.isSameTensor(target)) {
    TSFUSER_CHECK(c10::canCast(result.dtype(), target.dtype()), "a result of type {} cannot be written to {}",
                  c10::toString(result.dtype()), c10::toString(target.dtype()));
    TensorView* value = result.as(target.dtype());
    const bool is_comparison = result.dtype() == c10::kBool && target.isBase();
    writeFirstArgument(call, is_comparison ? withZeroGradient(call, value, target) : value);
  }
  return target;
}

}  // namespace tsfuser
