#include "fuser/ir/view_origin.h"

#include <algorithm>

#include "fuser/index/polynomial.h"
#include "fuser/ir/extents.h"
#include "fuser/ir/fusion.h"

namespace tsfuser {

ViewOrigin traceViews(const TensorView& tensor, const std::function<bool(const TensorView*)>& stops) {
  ViewOrigin origin{{}, &tensor, {}};
  for (const Index& size : tensor.sizes()) {
    origin.variables.push_back(tensor.fusion()->indices().variable(size));
  }
  Indices& at = origin.coordinates = origin.variables;
  while (true) {
    const Indices extents = extentsOf(*origin.source);
    at.resize(extents.size());
    for (size_t k = 0; k < at.size(); ++k) {
      at[k] = extents[k] == 1 ? 0 : at[k];
    }
    const Expr* expr = origin.source->definition();
    if (expr == nullptr || !expr->isView() || stops(origin.source)) {
      return origin;
    }
    at = operandCoordinates(*expr, at);
    origin.source = expr->operands[0];
  }
}

const TensorView* withoutViewsAndCasts(const TensorView* tensor) {
  while (tensor->definition() != nullptr && tensor->definition()->isViewOrCast()) {
    tensor = tensor->operand();
  }
  return tensor;
}

bool isWidenedFrom(const TensorView& tensor, DataType dtype) {
  const TensorView* source = &tensor;
  while (source->definition() != nullptr && source->definition()->isView()) {
    source = source->operand();
  }
  return source->dtype() == dtype || (source->isMadeBy(Op::Cast) && source->operand()->dtype() == dtype);
}

std::optional<StridedAddress> stridedAddress(const ViewOrigin& origin, const Indices& strides) {
  StridedAddress address{Indices(origin.variables.size(), 0), 0};
  for (const auto& [scale, monomial] : hostMultiples(dot(origin.coordinates, strides))) {
    const auto axis = std::find(origin.variables.begin(), origin.variables.end(), monomial);
    if (monomial == 1) {
      address.offset = scale;
    } else if (axis != origin.variables.end() && holds(scale >= 0)) {
      address.strides[axis - origin.variables.begin()] = scale;
    } else {
      return std::nullopt;
    }
  }
  return address;
}

}  // namespace tsfuser
