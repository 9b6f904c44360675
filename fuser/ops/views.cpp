#include "fuser/ops/views.h"

#include "fuser/error.h"
#include "fuser/ops/primitives.h"

namespace tsfuser {

TensorView* positionMask(const Indices& sizes, const std::function<Index(const Indices&)>& test) {
  const IndexMap probe = mapOver(sizes, [&](const Indices& at) { return Mapped{{}, test(at)}; });
  Indices varying;
  for (size_t k = 0; k < sizes.size(); ++k) {
    const Index& coordinate = probe.parameters()[k];
    varying.push_back(!coordinate.isConstant() && dependsOn(probe.result().predicate, coordinate) ? sizes[k] : 1);
  }
  return iota(varying, test, DataType::Bool);
}

TensorView* applyView(TensorView* source, const View& view) {
  switch (view.kind) {
    case View::Kind::Identity:
      return source;
    case View::Kind::Unsqueeze: {
      std::vector<bool> new_axes(view.sizes.size(), false);
      new_axes[view.axis] = true;
      return broadcast(source, new_axes);
    }
    case View::Kind::Expand:
      return expand(source, view.sizes);
    default:
      return read(source, view.sizes, view.map, view.inverse);
  }
}

TensorView* replaceView(TensorView* source, const View& view, TensorView* values) {
  if (view.kind == View::Kind::Identity) {
    return values;
  }
  if (product(view.sizes) == 0) {
    return source;
  }
  TSFUSER_SUPPORT(view.inverse.has_value(), "cannot write through a view that shows an element twice");
  const IndexMap& inverse = *view.inverse;
  TensorView* placed = read(values, source->sizes(), inverse, view.map);
  if (inverse.result().predicate == 1) {
    return placed;
  }
  TensorView* inside = positionMask(source->sizes(), [&](const Indices& at) { return inverse(at).predicate; });
  return elementwise(Op::Where, {inside, placed, source}, source->dtype());
}

TensorView* slice(TensorView* tensor, int axis, const Index& start, const Index& stop, const Index& step) {
  const Indices sizes = tensor->sizes();
  const auto [first, length] = sliceBounds(sizes[wrapAxis(axis, tensor->rank())], start, stop, step);
  return applyView(tensor, sliceView(sizes, axis, first, length, step));
}

TensorView* select(TensorView* tensor, int axis, const Index& position) {
  return applyView(tensor, selectView(tensor->sizes(), axis, position));
}

TensorView* permute(TensorView* tensor, const std::vector<int>& order) {
  return applyView(tensor, permuteView(tensor->sizes(), order));
}

TensorView* reshape(TensorView* tensor, const Indices& sizes) {
  const Indices source = tensor->sizes();
  return applyView(tensor, reshapeView(source, inferSizes(sizes, product(source))));
}

TensorView* unsqueeze(TensorView* tensor, int axis) {
  return applyView(tensor, unsqueezeView(tensor->sizes(), axis));
}

TensorView* squeeze(TensorView* tensor, const std::vector<int>& axes) {
  const Indices source = tensor->sizes();
  std::vector<bool> dropped(source.size(), false);
  for (const int given : axes) {
    const int axis = wrapAxis(given, tensor->rank());
    TSFUSER_CHECK(holds(equal(source[axis], 1)), "cannot squeeze axis {} of size {}", axis, source[axis].hint());
    dropped[axis] = true;
  }
  Indices sizes;
  for (size_t k = 0; k < source.size(); ++k) {
    if (!dropped[k]) {
      sizes.push_back(source[k]);
    }
  }
  return applyView(tensor, reshapeView(source, sizes));
}

}  // namespace tsfuser
