#include "jit_pass/ops/index_arguments.h"

#include <algorithm>

#include "jit_pass/builder/ends_group.h"

namespace tsfuser {
namespace {

bool isIndexType(c10::ScalarType dtype) {
  return dtype == c10::kLong || dtype == c10::kInt;
}

}  // namespace

Operand indexAt(const Call& call, size_t k) {
  Operand index = call.tensor(k);
  TSFUSER_CHECK(isIndexType(index.dtype()), "an index cannot have type {}", c10::toString(index.dtype()));
  return index;
}

TensorView* vectorAt(const Call& call, size_t k) {
  const Operand index = indexAt(call, k);
  TSFUSER_CHECK(index.rank() <= 1, "the index must be a vector");
  return reshape(index.value(), {index.numel()});
}

int indexedAxis(const Call& call, const Operand& x) {
  TSFUSER_SUPPORT(x.rank() > 0, "a tensor of rank 0 is indexed");
  return wrapAxis(call.integer(1), x.rank());
}

AxisIndices axisIndicesAt(const Call& call, size_t k) {
  AxisIndices indices;
  for (const SymbolicValue& element : call.argument(k).elements()) {
    indices.push_back(element.isNone() ? std::nullopt : std::optional(element.operand()));
  }
  TSFUSER_CHECK(indices.size() <= call.tensor(0).sizes().size(), "there are more indices than axes");
  TSFUSER_SUPPORT(std::any_of(indices.begin(), indices.end(), [](const auto& index) { return index.has_value(); }),
                  "there is no index");
  return indices;
}

Tensors integerIndices(const AxisIndices& indices) {
  Tensors values;
  for (const std::optional<Operand>& index : indices) {
    if (index && (index->dtype() == c10::kBool || index->dtype() == c10::kByte)) {
      throw EndsGroup(kWaitsForMask);
    }
    TSFUSER_SUPPORT(!index || isIndexType(index->dtype()), "an index is neither a mask nor int32 nor int64");
    values.push_back(index ? index->value() : nullptr);
  }
  return values;
}

}  // namespace tsfuser
