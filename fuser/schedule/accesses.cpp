#include "fuser/schedule/accesses.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/cost/small_kernels.h"
#include "fuser/index/lanes.h"
#include "fuser/schedule/sizing.h"
#include "fuser/schedule/tuning.h"

namespace tsfuser::schedule {
namespace {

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

// How much it matters that neighbouring threads take neighbouring elements of `access`.
double weightOf(const Access& access) {
  return access.bytes * (access.node->isAtomic() ? cost::kUncoalescedAtomics : 1);
}

// Whether `access` steps through memory by a looked-up index and by no coordinate, as in a gather along the last axis.
// Its least stride then says nothing of where its neighbours in memory are.
bool looksUpInnermost(const Access& access) {
  const Index& address = access.node->access()->address;
  const int64_t origin = hintAt(address, [](const Index&) { return 0; });
  return std::any_of(access.node->lookups.begin(), access.node->lookups.end(), [&](const Index& lookup) {
    return access.strides[access.innermost()] > 1 &&
           std::abs(hintAt(address, [&](const Index& x) { return x == lookup ? 1 : 0; }) - origin) == 1;
  });
}

// How much of the traffic would move as whole vectors at one width, and how much lane by lane.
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
    const KernelNode& node = *access.node;
    const Index address = alongLanes(graph, axes, node.access()->address, position);
    if (!dependsOn(address, lane) && (node.axes & axisBit(axes.back())) == 0) {
      continue;
    }
    const int64_t wanted = std::min(width, kMaxVectorBytes / access.element_bytes);
    const bool is_aligned = node.buffer()->alignment >= wanted * access.element_bytes && !node.isAtomic();
    const int64_t step = access.strides[axes.back()];
    const bool is_interleaved = step > 1 && step <= kMostInterleaved && countOf(graph, axes) % width == 0 &&
                                width * step * access.element_bytes <= kMaxVectorBytes &&
                                !dependsOn(address - lane * step, lane);
    const bool is_vector = is_aligned && (is_interleaved || vectorWidth(address, lane, wanted) == wanted);
    // The threads of a strided gather are far apart already, and each further lane spreads them over more cache lines.
    const bool is_spread = !is_vector && step > 1 && !node.lookups.empty();
    (is_vector ? trial.vector_bytes : trial.other_bytes) += access.bytes * static_cast<double>(is_spread ? width : 1);
    ++(is_vector ? trial.vectors : trial.others);
  }
  return trial;
}

// Whether any address needs the coordinate along the innermost of `axes`, and not just the position along all of them.
// Only then does a vector have to end where that axis does.
bool seesRows(const KernelGraph& graph, const std::vector<Access>& accesses, const AxisOrder& axes) {
  const Index position = graph.context().variable(countOf(graph, axes));
  return setOf(axes) != graph.all() || std::any_of(accesses.begin(), accesses.end(), [&](const Access& access) {
           const Index address = alongLanes(graph, axes, access.node->access()->address, position);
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

Access accessOf(const KernelGraph& graph, const KernelNode& node) {
  Access access{&node, sizeOf(node.dtype), {}, static_cast<double>(sizeOf(node.dtype))};
  const Index& address = node.access()->address;
  const int64_t origin = hintAt(address, [](const Index&) { return 0; });
  for (size_t k = 0; k < graph.axes().size(); ++k) {
    const KernelGraph::Axis& axis = graph.axes()[k];
    access.strides.push_back(
        std::abs(hintAt(address, [&](const Index& x) { return x == axis.variable ? 1 : 0; }) - origin));
    access.bytes *= (node.axes & axisBit(k)) == 0 ? 1 : static_cast<double>(axis.extent.hint());
  }
  // A small nest that the first threads of a kernel do touches only its own buffers.
  if (const GlobalBuffer& buffer = *node.buffer(); node.access()->predicate != 1 && buffer.is_dense) {
    access.bytes = std::min(access.bytes, static_cast<double>(buffer.elements.hint() * access.element_bytes));
  }
  return access;
}

std::vector<Access> accessesOf(const KernelGraph& graph) {
  std::vector<Access> accesses;
  for (const KernelNode* node : graph.live()) {
    if (node->access() != nullptr) {
      accesses.push_back(accessOf(graph, *node));
    }
  }
  return accesses;
}

const Access& dominantAccess(const std::vector<Access>& accesses) {
  // Accesses vote with their bytes for their innermost axis.
  std::map<size_t, double> votes;
  for (const Access& access : accesses) {
    const bool abstains = access.innermost() == access.strides.size() || looksUpInnermost(access);
    votes[access.innermost()] += abstains ? 0 : weightOf(access);
  }
  const auto rank = [&](const Access& access) {
    return std::tuple(votes.at(access.innermost()), __builtin_popcountll(access.node->axes), !access.isLoad(),
                      access.node->isAtomic());
  };
  return *std::max_element(accesses.begin(), accesses.end(),
                           [&](const Access& a, const Access& b) { return rank(a) < rank(b); });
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
    if (access.bytes >= largest * kMinorAccessShare && (access.node->axes & axisBit(axes.back())) != 0) {
      most = std::min(most, kMaxVectorBytes / access.element_bytes);
    }
    // Atomics go lane by lane, so a vector would put those of neighbouring threads its width apart.
    if (access.node->isAtomic() && weightOf(access) >= largest * kMinorAccessShare &&
        access.strides[axes.back()] != 0) {
      return 1;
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
    bytes += access.isLoad() && (access.node->axes & axes) == axes ? access.element_bytes : 0;
  }
  return bytes;
}

int64_t instructionCount(const KernelGraph& graph, AxisSet along, AxisSet not_along) {
  int64_t count = 0;
  for (const KernelNode* node : graph.live()) {
    const bool is_counted = node->axes != 0 && (node->axes & along) == along && (node->axes & not_along) == 0;
    count += is_counted ? node->instructions() : 0;
  }
  return count;
}

bool isSmall(const KernelGraph& graph, const DeviceProperties& device, int64_t elements_per_point) {
  const int64_t least_large = device.multiprocessors * kSmallPointsPerMultiprocessor / elements_per_point;
  return cost::hasFewPoints(graph.count(graph.all()), least_large - 1);
}

int64_t mostPointsPerThread(const KernelGraph& graph, bool is_small) {
  if (graph.is_tiled) {
    return 1;
  }
  const int64_t for_code = (is_small ? kMostThreadInstructionsIfSmall : kMostThreadInstructions) /
                           std::max<int64_t>(instructionCount(graph), 1);
  int64_t loaded_bytes = 1;
  for (const KernelNode* node : graph.live()) {
    // The parts of a cat have predicates, and each point loads only one of them.
    const bool is_loaded = node->is<node::Load>() && node->axes == graph.all() && node->access()->predicate == 1;
    loaded_bytes += is_loaded ? sizeOf(node->dtype) : 0;
  }
  return powerOfTwoBelow(std::min(for_code, kMostLoadedBytes / loaded_bytes));
}

Index bytesMoved(const KernelGraph& graph) {
  const KernelNodes ragged = graph.raggedCoordinates();
  const auto pointsAlong = [&](AxisSet axes) {
    return ragged.empty() || (axes & graph.reduced()) == 0
               ? graph.count(axes)
               : graph.count(axes & ~ragged[0]->axes) * ragged[0]->as<node::RaggedCoordinate>()->total_length;
  };
  Index bytes = 0;
  for (const KernelNode* node : graph.live()) {
    bytes = bytes + (node->access() != nullptr ? pointsAlong(node->axes) * sizeOf(node->dtype) : 0);
  }
  return bytes;
}

}  // namespace tsfuser::schedule
