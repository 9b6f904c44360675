#include "fuser/segment/view_origin.h"

#include "fuser/ir/extents.h"
#include "fuser/ir/fusion.h"

namespace tsfuser::segment {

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

}  // namespace tsfuser::segment
