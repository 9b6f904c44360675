#include "fuser/ir/wrap_axis.h"

#include "fuser/error.h"
#include "fuser/ir/tensor_view.h"

namespace tsfuser {

int wrapAxis(int64_t axis, int rank) {
  return wrapAxis(axis, rank, nullptr);
}

int wrapAxis(int64_t axis, int count, const TensorView* owner) {
  if (axis < -count || axis >= count) {
    throw UserError(owner != nullptr ? fmt::format("{} has {} axes, and so no axis {}", owner->name(), count, axis)
                                     : fmt::format("a tensor of rank {} has no axis {}", count, axis));
  }
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

}  // namespace tsfuser
