#include "fuser/segment/reduction_layout.h"

#include <algorithm>

namespace tsfuser::segment {

ReductionLayout::ReductionLayout(const TensorView& reduction, const WorkEstimates& estimates) {
  const WorkEstimate& operand = estimates.at(reduction.definition()->operands[0]);
  element_bytes = operand.element_bytes;
  instructions = static_cast<int64_t>(operand.instructions);
  const Domain& root = reduction.root();
  std::vector<int> order;
  for (int k = static_cast<int>(root.size()); k-- > 0;) {
    if (operand.strides[k] != 0 && root[k]->size() != 1) {
      order.push_back(k);
    } else if (root[k]->isReduction()) {
      outer_axes.push_back(k);
    }
  }
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return operand.strides[a] < operand.strides[b]; });
  is_inner = order.empty() || root[order[0]]->isReduction();

  auto next = order.begin();
  const auto extend = [&](int axis) { run_bytes *= static_cast<double>(root[axis]->size().hint()); };
  run_bytes = static_cast<double>(element_bytes);
  for (; next != order.end() && root[*next]->isReduction(); ++next) {
    inner_axes.push_back(*next);
    extend(*next);
  }
  inner_bytes = run_bytes;
  for (; next != order.end() && !root[*next]->isReduction(); ++next) {
    extend(*next);
  }
  std::copy_if(next, order.end(), std::back_inserter(outer_axes), [&](int k) { return root[k]->isReduction(); });
}

schedule::RowShape ReductionLayout::shapeOfRows(const Index& rows, const Index& length) const {
  return {rows, length, is_inner, element_bytes, schedule::mostElementsForCode(instructions)};
}

}  // namespace tsfuser::segment
