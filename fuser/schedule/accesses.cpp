#include "fuser/schedule/accesses.h"

#include <algorithm>

#include "fuser/index/lanes.h"
#include "fuser/ops/primitive_table.h"
#include "fuser/schedule/sizing.h"

namespace tsfuser::schedule {
namespace {

// An access with less than this share of the largest one's bytes is served by the caches.
constexpr double kMinorShare = 1.0 / 4;
// Scalarised neighbours that are at most this many elements apart still fill whole vectors between them.
constexpr int64_t kMostInterleaved = 4;

// `address` as a thread steps through `width` consecutive points of the merged `axes`.
Index alongLanes(const KernelGraph& graph, const AxisOrder& axes, const Index& address, const Index& position) {
  Indices extents;
  Indices variables;
  for (const size_t axis : axes) {
    extents.push_back(graph.axes()[axis].extent);
    variables.push_back(graph.axes()[axis].variable);
  }
  return IndexMap(variables, {{address}})(unflattenPosition(position, extents)).coordinates[0];
}

struct Trial {
  double vector_bytes = 0;
  double other_bytes = 0;
  int vectors = 0;
  int others = 0;

  // An access that is made lane by lane costs the cache as much as a vector for each lane.
  bool pays() const {
    return vector_bytes > 0 && vector_bytes >= other_bytes && (vectors >= others || vector_bytes >= 2 * other_bytes);
  }
};

Trial tryWidth(const KernelGraph& graph, const std::vector<Access>& accesses, const AxisOrder& axes, int64_t width) {
  const Index lane = graph.context().variable(width);
  const Index position = graph.context().variable(ceilDiv(countOf(graph, axes), width)) * width + lane;
  Trial trial;
  for (const Access& access : accesses) {
    const Value& value = *access.value;
    const Index address = alongLanes(graph, axes, value.index, position);
    if (!dependsOn(address, lane) && (value.axes & axisBit(axes.back())) == 0) {
      continue;
    }
    const int64_t wanted = std::min(width, kMaxVectorBytes / access.element_bytes);
    const bool is_aligned = value.array->alignment >= wanted * access.element_bytes && value.op == Op::Copy;
    const int64_t step = access.strides[axes.back()];
    const bool is_interleaved = step > 1 && step <= kMostInterleaved && countOf(graph, axes) % width == 0 &&
                                width * step * access.element_bytes <= kMaxVectorBytes &&
                                !dependsOn(address - lane * step, lane);
    const bool is_vector = is_aligned && (is_interleaved || vectorWidth(address, lane, wanted) == wanted);
    (is_vector ? trial.vector_bytes : trial.other_bytes) += access.bytes;
    ++(is_vector ? trial.vectors : trial.others);
  }
  return trial;
}

// Whether an address tells where one row of the innermost axis ends and the next begins.
bool seesRows(const KernelGraph& graph, const std::vector<Access>& accesses, const AxisOrder& axes) {
  const Index position = graph.context().variable(countOf(graph, axes));
  return setOf(axes) != graph.all() || std::any_of(accesses.begin(), accesses.end(), [&](const Access& access) {
           const Index address = alongLanes(graph, axes, access.value->index, position);
           return dependsOn(address, position) && dependsOn(address - position, position);
         });
}

}  // namespace

AxisSet setOf(const AxisOrder& axes) {
  AxisSet set = 0;
  for (const size_t axis : axes) {
    set |= axisBit(axis);
  }
  return set;
}

Index countOf(const KernelGraph& graph, const AxisOrder& axes) {
  return graph.count(setOf(axes));
}

size_t Access::innermost() const {
  size_t best = strides.size();
  for (size_t k = 0; k < strides.size(); ++k) {
    best = strides[k] != 0 && (best == strides.size() || strides[k] <= strides[best]) ? k : best;
  }
  return best;
}

std::vector<Access> accessesOf(const KernelGraph& graph) {
  std::vector<Access> accesses;
  for (const Value* value : graph.live()) {
    if (!value->isAccess()) {
      continue;
    }
    Access& access = accesses.emplace_back(Access{value, sizeOf(value->dtype), {}, 0});
    access.bytes = static_cast<double>(access.element_bytes);
    const int64_t origin = hintAt(value->index, [](const Index&) { return 0; });
    for (size_t k = 0; k < graph.axes().size(); ++k) {
      const Axis& axis = graph.axes()[k];
      const int64_t next = hintAt(value->index, [&](const Index& x) { return x == axis.variable ? 1 : 0; });
      access.strides.push_back(std::abs(next - origin));
      access.bytes *= (value->axes & axisBit(k)) == 0 ? 1 : static_cast<double>(axis.extent.hint());
    }
  }
  return accesses;
}

const Access& dominantAccess(const std::vector<Access>& accesses) {
  // Accesses vote with their bytes for their innermost axis.
  std::map<size_t, double> votes;
  for (const Access& access : accesses) {
    votes[access.innermost()] += access.innermost() == access.strides.size() ? 0 : access.bytes;
  }
  const auto weight = [&](const Access& access) {
    return std::tuple(votes.at(access.innermost()), __builtin_popcountll(access.value->axes), !access.isLoad());
  };
  return *std::max_element(accesses.begin(), accesses.end(),
                           [&](const Access& a, const Access& b) { return weight(a) < weight(b); });
}

AxisOrder orderAxes(AxisSet axes, const Access& access) {
  AxisOrder order;
  for (size_t k = 0; k < access.strides.size(); ++k) {
    if ((axes & axisBit(k)) != 0) {
      order.push_back(k);
    }
  }
  const auto stride = [&](size_t k) { return access.strides[k] == 0 ? kUnbounded : access.strides[k]; };
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return stride(a) > stride(b); });
  return order;
}

int64_t chooseVectorWidth(KernelGraph& graph, const std::vector<Access>& accesses, const AxisOrder& axes,
                          int64_t most) {
  if (axes.empty()) {
    return 1;
  }
  const double largest = std::max_element(accesses.begin(), accesses.end(), [](const Access& a, const Access& b) {
                           return a.bytes < b.bytes;
                         })->bytes;
  for (const Access& access : accesses) {
    if (access.bytes >= largest * kMinorShare && (access.value->axes & axisBit(axes.back())) != 0) {
      most = std::min(most, kMaxVectorBytes / access.element_bytes);
    }
  }
  const Index inner = graph.axes()[axes.back()].extent;
  if (most > 1 && !inner.isConstant() && inner % most != 0 && seesRows(graph, accesses, axes) &&
      holds(equal(inner % most, 0))) {
    graph.showMultiple(axes.back(), most);
  }
  for (int64_t width = most; width > 1; width /= 2) {
    if (tryWidth(graph, accesses, axes, width).pays()) {
      return width;
    }
    // A narrower vector is not worth another variant of a kernel whose sizes change.
    if (!inner.isConstant() && inner % (width / 2) != 0) {
      break;
    }
  }
  return 1;
}

int64_t loadedBytesPerPoint(const std::vector<Access>& accesses, AxisSet axes) {
  int64_t bytes = 0;
  for (const Access& access : accesses) {
    bytes += access.isLoad() && (access.value->axes & axes) == axes ? access.element_bytes : 0;
  }
  return bytes;
}

int64_t instructionCount(const KernelGraph& graph, AxisSet along, AxisSet not_along) {
  int64_t count = 0;
  for (const Value* value : graph.live()) {
    const bool is_counted = value->axes != 0 && (value->axes & along) == along && (value->axes & not_along) == 0;
    count += !is_counted ? 0 : value->kind == Value::Kind::Elementwise ? opCost(value->op) : 1;
  }
  return count;
}

bool isSmall(const KernelGraph& graph, const DeviceProperties& device, int64_t elements_per_point) {
  constexpr int64_t kPointsPerMultiprocessor = 4096;
  return holds(graph.count(graph.all()) < device.multiprocessors * kPointsPerMultiprocessor / elements_per_point);
}

int64_t mostPointsPerThread(const KernelGraph& graph, bool is_small) {
  constexpr int64_t kMostInstructionsIfSmall = 256;
  constexpr int64_t kMostInstructions = 4096;
  return powerOfTwoBelow((is_small ? kMostInstructionsIfSmall : kMostInstructions) /
                         std::max<int64_t>(instructionCount(graph), 1));
}

Index bytesMoved(const KernelGraph& graph) {
  Index bytes = 0;
  for (const Value* value : graph.live()) {
    bytes = bytes + (value->isAccess() ? graph.count(value->axes) * sizeOf(value->dtype) : 0);
  }
  return bytes;
}

}  // namespace tsfuser::schedule
