#include "fuser/segment/library_operands.h"

#include <algorithm>
#include <numeric>

#include "fuser/cost/cost_model.h"
#include "fuser/ir/extents.h"
#include "fuser/ir/layout.h"
#include "fuser/ir/view_origin.h"

namespace tsfuser::segment {
namespace {

// An axis of size 1 has no stride of its own, but libraries judge a layout by all the strides. So it gets the one that
// it would have in `order`.
void completeStrides(BufferView& view, const std::vector<int>& order) {
  Index next = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (view.sizes[*axis] == 1) {
      view.strides[*axis] = next;
    } else if (view.strides[*axis] != 0) {
      next = view.strides[*axis] * view.sizes[*axis];
    }
  }
}

// Whether the axes lie in `order`, and each row is contiguous and starts a vector. A kernel may depend on that
// alignment, so it must hold at every size.
bool isPitched(const BufferView& view, const std::vector<int>& order, DataType dtype) {
  const int64_t width = kMaxVectorBytes / sizeOf(dtype);
  int64_t least = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    const Index& stride = view.strides[*axis];
    if (axis == order.rbegin() ? stride != 1 : stride.hint() < least || !holds(equal(stride % width, 0))) {
      return false;
    }
    least = stride.hint() * view.sizes[*axis].hint();
  }
  return holds(equal(view.offset % width, 0));
}

// Otherwise a library gives the right result for any strides, if only by copying, so hints are enough here.
bool isAccepted(const BufferView& view, const LibraryCall::Operand& wanted) {
  if (wanted.accepts == OperandLayouts::Matrix) {
    const auto runsAlong = [&](size_t inner, size_t outer) {
      return (view.sizes[inner] == 1 || view.strides[inner].hint() == 1) &&
             (view.sizes[outer] == 1 || view.strides[outer].hint() >= view.sizes[inner].hint());
    };
    const size_t last = view.sizes.size() - 1;
    return runsAlong(last, last - 1) || runsAlong(last - 1, last);
  }
  const Indices dense = stridesInOrder(view.sizes, wanted.order);
  return wanted.accepts == OperandLayouts::Strided ||
         (view.offset == 0 && std::equal(dense.begin(), dense.end(), view.strides.begin(),
                                         [](const Index& a, const Index& b) { return a.hint() == b.hint(); }));
}

std::optional<BufferView> acceptedView(const TensorView& operand, const ViewOrigin& origin, const Indices& strides,
                                       bool is_aligned, const LibraryCall::Operand& wanted) {
  const std::optional<StridedAddress> address = stridedAddress(origin, strides);
  if (!address) {
    return std::nullopt;
  }
  BufferView view{nullptr, operand.sizes(), address->strides, address->offset};
  completeStrides(view, wanted.order);
  const bool may_have_gaps = wanted.accepts == OperandLayouts::Pitched && is_aligned;
  return isAccepted(view, wanted) || (may_have_gaps && isPitched(view, wanted.order, operand.dtype()))
             ? std::optional(view)
             : std::nullopt;
}

// The order of the source's axes that follows the wanted order of the operand's. A matrix may lie either way, so its
// source is row-major, which suits the most other readers.
std::vector<int> sourceOrder(const ViewOrigin& origin, const LibraryCall::Operand& wanted) {
  std::vector<int> order(origin.coordinates.size());
  std::iota(order.begin(), order.end(), 0);
  const auto position = [&](int axis) {
    return std::find_if(wanted.order.begin(), wanted.order.end(), [&](int k) {
      return !origin.variables[k].isConstant() && dependsOn(origin.coordinates[axis], origin.variables[k]);
    });
  };
  if (wanted.accepts != OperandLayouts::Matrix) {
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return position(a) < position(b); });
  }
  return order;
}

}  // namespace

OperandInMemory findOperandMemory(const TensorView& operand, const LibraryCall::Operand& wanted, Buffers& buffers) {
  const ViewOrigin origin =
      traceViews(operand, [&](const TensorView* tensor) { return buffers.find(tensor) != nullptr; });
  const TensorView& source = *origin.source;
  const bool is_stored = buffers.find(&source) != nullptr || !cost::isRecomputable(source);
  // A source that is larger than its operand is not stored for the sake of a part.
  if (is_stored || cost::elementCount(source) <= cost::elementCount(operand)) {
    const Indices strides =
        is_stored ? buffers.of(&source).strides : stridesInOrder(extentsOf(source), sourceOrder(origin, wanted));
    const bool is_aligned = !is_stored || buffers.of(&source).buffer->alignment >= kMaxVectorBytes;
    std::optional<BufferView> view = acceptedView(operand, origin, strides, is_aligned, wanted);
    if (view && (!is_stored || !buffers.of(&source).buffer->is_scalar)) {
      view->buffer = buffers.of(&source, strides).buffer;
      return {*view, &source};
    }
  }
  // A library that takes any strides also takes a broadcast as it is.
  const Indices copied = wanted.accepts == OperandLayouts::Strided ? extentsOf(operand) : operand.sizes();
  BufferView view{buffers.addScratch(operand.dtype(), product(copied)), operand.sizes(),
                  stridesInOrder(copied, wanted.order)};
  for (size_t k = 0; k < copied.size(); ++k) {
    view.strides[k] = copied[k] == view.sizes[k] ? view.strides[k] : 0;
  }
  return {view, nullptr, copied};
}

}  // namespace tsfuser::segment
