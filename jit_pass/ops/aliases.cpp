#include "jit_pass/ops/aliases.h"

#include <algorithm>
#include <numeric>

#include "fuser/error.h"
#include "jit_pass/builder/strides.h"
#include "jit_pass/ops/complex_parts.h"

namespace tsfuser {
namespace {

std::optional<Operand> tryView(const Operand& tensor, const View& view) {
  const std::optional<Indices> strides = viewStrides(tensor, view.sizes);
  return strides ? std::optional(tensor.viewed(view, *strides, tensor.offset())) : std::nullopt;
}

}  // namespace

Operand aliased(const Operand& tensor) {
  return tensor.viewed(identityView(tensor.sizes()), tensor.strides(), tensor.offset());
}

Operand narrowed(const Operand& tensor, int axis, const Index& start, const Index& length, const Index& step) {
  axis = wrapAxis(axis, tensor.rank());
  View view = sliceView(tensor.sizes(), axis, start, length, step);
  Indices strides = tensor.strides();
  // A step that is never taken may be large enough to overflow.
  const bool is_step_sound = view.sizes[axis].hint() > 1 || step.highest() < (int64_t{1} << 20);
  strides[axis] = is_step_sound ? strides[axis] * step : strides[axis];
  return tensor.viewed(std::move(view), strides, tensor.offset() + start * tensor.strides()[axis]);
}

Operand selected(const Operand& tensor, int axis, const Index& position) {
  axis = wrapAxis(axis, tensor.rank());
  View view = selectView(tensor.sizes(), axis, position);
  const Index offset = tensor.offset() + view.map.result().coordinates[axis] * tensor.strides()[axis];
  Indices strides = tensor.strides();
  strides.erase(strides.begin() + axis);
  return tensor.viewed(std::move(view), strides, offset);
}

Operand permuted(const Operand& tensor, const std::vector<int>& order) {
  View view = permuteView(tensor.sizes(), order);
  Indices strides;
  for (const int axis : order) {
    strides.push_back(tensor.strides()[wrapAxis(axis, tensor.rank())]);
  }
  return tensor.viewed(std::move(view), strides, tensor.offset());
}

Operand unsqueezed(const Operand& tensor, int axis) {
  axis = wrapAxis(axis, tensor.rank() + 1);
  Indices strides = tensor.strides();
  strides.insert(strides.begin() + axis, axis == tensor.rank() ? 1 : tensor.sizes()[axis] * tensor.strides()[axis]);
  return tensor.viewed(unsqueezeView(tensor.sizes(), axis), strides, tensor.offset());
}

Operand withRankOf(Operand tensor, int rank) {
  while (tensor.rank() < rank) {
    tensor = unsqueezed(tensor, 0);
  }
  return tensor;
}

Operand squeezed(const Operand& tensor, const std::vector<int>& axes) {
  Indices sizes;
  Indices strides;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.sizes()[axis] != 1 || std::find(axes.begin(), axes.end(), axis) == axes.end()) {
      sizes.push_back(tensor.sizes()[axis]);
      strides.push_back(tensor.strides()[axis]);
    }
  }
  return tensor.viewed(reshapeView(tensor.sizes(), sizes), strides, tensor.offset());
}

Operand expanded(const Operand& tensor, const Indices& sizes) {
  View view = expandView(tensor.sizes(), sizes);
  const int rank = static_cast<int>(sizes.size());
  const int added = rank - tensor.rank();
  Indices strides(rank, 0);
  for (int axis = rank - 1; axis >= 0 && tensor.rank() > 0; --axis) {
    if (axis >= added && view.sizes[axis] == tensor.sizes()[axis - added]) {
      strides[axis] = tensor.strides()[axis - added];
    } else if (view.sizes[axis] == 1) {
      strides[axis] = view.sizes[axis + 1] * strides[axis + 1];
    }
  }
  return tensor.viewed(std::move(view), strides, tensor.offset());
}

Operand viewedAs(const Operand& tensor, const Indices& sizes) {
  const std::optional<Operand> alias = tryView(tensor, reshapeView(tensor.sizes(), inferSizes(sizes, tensor.numel())));
  TSFUSER_CHECK(alias.has_value(), "the tensor's strides do not allow a view of this shape");
  return *alias;
}

Operand copied(const Operand& tensor, const Indices& strides) {
  return tensor.isComplex() ? freshComplex(pairsOf(tensor), strides)
                            : Operand::fresh(tensor.value(), tensor.dtype(), strides);
}

Operand reshaped(const Operand& tensor, const Indices& sizes) {
  const View view = reshapeView(tensor.sizes(), inferSizes(sizes, tensor.numel()));
  const std::optional<Operand> alias = tryView(tensor, view);
  if (!alias && tensor.isComplex()) {
    return copied(viewedAs(copied(tensor, formatStrides(tensor.sizes())), view.sizes), formatStrides(view.sizes));
  }
  return alias ? *alias : Operand::fresh(applyView(tensor.value(), view), tensor.dtype(), formatStrides(view.sizes));
}

std::vector<int> axesInOrder(int rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace tsfuser
