#include "fuser/segment/scratch_layouts.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "fuser/index/polynomial.h"
#include "fuser/ir/extents.h"
#include "fuser/ir/layout.h"
#include "fuser/kernel_graph/graph_copier.h"
#include "fuser/segment/limits.h"

namespace tsfuser::segment {
namespace {

// In each row of a buffer, the elements from `begin` on, which are a row-major matrix of `count` by `stride`.
struct Run {
  int64_t begin = 0;
  int64_t stride = 1;
  int64_t count = 1;

  int64_t end() const { return begin + count * stride; }
  bool operator<(const Run& other) const { return std::tie(begin, stride) < std::tie(other.begin, other.stride); }
};

// How one access moves as the innermost axis of its nest does.
struct Walk {
  Run run;            // from its first element
  int64_t pitch = 0;  // divides all the other steps of its address; 0 if there are none
};

std::optional<Walk> walkOf(const KernelGraph& graph, const Index& address) {
  if (graph.axes().empty() || !graph.axes().back().extent.isConstant()) {
    return std::nullopt;
  }
  const KernelGraph::Axis& axis = graph.axes().back();
  Walk walk{{0, 0, axis.extent.constant()}};
  for (const auto& [coefficient, factors] : termsOf(address)) {
    if (factors.empty()) {
      walk.run.begin = coefficient;
    } else if (factors == Indices{axis.variable}) {
      walk.run.stride = coefficient;
    } else {
      walk.pitch = std::gcd(walk.pitch, coefficient);
    }
  }
  const bool is_within_row = walk.run.begin >= 0 && (walk.pitch == 0 || walk.run.end() < walk.pitch + walk.run.stride);
  return walk.run.stride > 1 && walk.run.count > kShortAxis && is_within_row ? std::optional(walk) : std::nullopt;
}

// Storing one value in every element needs no particular order.
bool fillsWholeBuffer(const LoopNest& nest) {
  const KernelNodes& roots = nest.graph.roots();
  const auto* store = roots.size() == 1 ? roots[0]->as<node::Store>() : nullptr;
  return store != nullptr && roots[0]->operands[0]->axes == 0 && store->predicate == 1 &&
         store->address == nest.graph.position(nest.graph.all()) && nest.points() == store->buffer->elements;
}

// The accesses to one buffer.
struct Traffic {
  std::set<Run> runs;
  int64_t pitch = 0;
  double strided_points = 0;
  double other_points = 0;
};

// A permutation of a buffer's elements, which transposes runs that do not overlap.
struct Transposition {
  std::vector<Run> runs;
  int64_t pitch = 0;

  Index operator()(const Index& address) const {
    const Index column = pitch == 0 ? address : address % pitch;
    Index moved = address;
    for (const Run& run : runs) {
      const Index place = column - run.begin;
      if (const Index is_inside = allOf({place >= 0, column < run.end()}); is_inside != 0) {
        moved = moved + is_inside * (place % run.stride * run.count + place / run.stride - place);
      }
    }
    return moved;
  }
};

Transposition chooseTransposition(const GlobalBuffer& buffer, const Traffic& traffic) {
  Transposition chosen{{}, traffic.pitch};
  const Index row = traffic.pitch == 0 ? buffer.elements : Index(traffic.pitch);
  if (traffic.strided_points <= traffic.other_points || !row.isConstant() || buffer.elements % row != 0) {
    return chosen;
  }
  for (const Run& run : traffic.runs) {
    if (run.begin >= (chosen.runs.empty() ? 0 : chosen.runs.back().end()) && run.end() <= row.constant()) {
      chosen.runs.push_back(run);
    }
  }
  return chosen;
}

using Transpositions = std::unordered_map<const GlobalBuffer*, Transposition>;

Transpositions chooseTranspositions(const LoopNests& nests, const std::vector<LibraryUse>& library_uses) {
  std::unordered_map<const GlobalBuffer*, Traffic> traffic;
  for (const LoopNest& nest : nests) {
    for (const KernelNode* node : fillsWholeBuffer(nest) ? KernelNodes{} : nest.graph.live()) {
      if (node->access() == nullptr || !node->buffer()->isScratch()) {
        continue;
      }
      Traffic& sum = traffic[node->buffer()];
      const auto points = static_cast<double>(nest.graph.count(node->axes).hint());
      const std::optional<Walk> walk = walkOf(nest.graph, node->access()->address);
      (walk ? sum.strided_points : sum.other_points) += points;
      if (walk) {
        sum.runs.insert(walk->run);
        sum.pitch = std::gcd(sum.pitch, walk->pitch);
      }
    }
  }
  for (const LibraryUse& use : library_uses) {
    for (const std::vector<BufferView>* views : {&use.operands, &use.results}) {
      std::for_each(views->begin(), views->end(), [&](const BufferView& view) { traffic.erase(view.buffer); });
    }
  }
  Transpositions transpositions;
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): each buffer is judged by itself
  for (const auto& [buffer, sum] : traffic) {
    if (Transposition chosen = chooseTransposition(*buffer, sum); !chosen.runs.empty()) {
      transpositions.emplace(buffer, std::move(chosen));
    }
  }
  return transpositions;
}

// Whether `reader` needs whole shifted copies of a tensor of `extents`, as a stencil does.
bool readsShifted(const Reader& reader, const Indices& extents) {
  const auto is_whole = [&](const Demand* demand) {
    return std::equal(extents.begin(), extents.end(), demand->coordinates.begin(),
                      [](const Index& extent, const Index& at) { return extent == 1 || !at.isConstant(); });
  };
  return !reader.is_by_components && std::count_if(reader.demands.begin(), reader.demands.end(), is_whole) > 1;
}

}  // namespace

LoopNests chooseScratchLayouts(LoopNests nests, const std::vector<LibraryUse>& library_uses) {
  const Transpositions transpositions = chooseTranspositions(nests, library_uses);
  const auto isMoved = [&](const KernelNode* node) { return transpositions.count(node->buffer()) != 0; };
  for (LoopNest& nest : nests) {
    const KernelGraph& old = nest.graph;
    if (const KernelNodes live = old.live();
        std::none_of(live.begin(), live.end(), isMoved) || fillsWholeBuffer(nest)) {
      continue;
    }
    KernelGraph graph(old.context(), old.extents(old.all()), old.reduced());
    GraphCopier copier(old, graph, graph.variables(graph.all()));
    copier.moveAccesses([&](const node::Access& access) {
      const auto found = transpositions.find(access.buffer);
      return found == transpositions.end() ? access.address : found->second(access.address);
    });
    copier.copyRoots(nest.storeAxes());
    nest = nest.withGraph(std::move(graph));
  }
  return nests;
}

Indices scratchStrides(const TensorView& tensor, const WorkEstimate& work, const Readers& readers) {
  const Indices extents = extentsOf(tensor);
  const auto innermost = std::find(work.strides.rbegin(), work.strides.rend(), 1.0);
  if (tensor.isMadeBy(ExprKind::Accumulate) || innermost == work.strides.rend()) {
    return {};
  }
  std::vector<int> order(extents.size());
  std::iota(order.begin(), order.end(), 0);
  const auto moved = order.end() - 1 - (innermost - work.strides.rbegin());
  const auto streams = [&](const Reader& x) { return !x.is_by_components && readsEachOnce(x, extents); };
  const bool is_streamed = extents[*moved].hint() > kShortAxis && std::all_of(readers.begin(), readers.end(), streams);
  if (!is_streamed &&
      std::none_of(readers.begin(), readers.end(), [&](const Reader& x) { return readsShifted(x, extents); })) {
    return {};
  }
  std::rotate(moved, moved + 1, order.end());
  return stridesInOrder(extents, order);
}

}  // namespace tsfuser::segment
