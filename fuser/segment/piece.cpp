#include "fuser/segment/piece.h"

#include <algorithm>

#include "fuser/error.h"
#include "fuser/schedule/reduction.h"
#include "fuser/segment/shaping.h"

namespace tsfuser::segment {
namespace {

using Role = PieceAxis::Role;

std::unique_ptr<KernelGraph> graphFor(const Piece& piece, IndexContext& context) {
  Indices extents;
  AxisSet reduced = 0;
  for (const PieceAxis& axis : piece.axes) {
    if (axis.role != Role::Unrolled) {
      reduced |= axis.role == Role::Kept ? 0 : schedule::axisBit(extents.size());
      extents.push_back(axis.extent);
    }
  }
  return std::make_unique<KernelGraph>(context, extents, reduced);
}

void dropRows(Piece& piece) {
  const auto isSummed = [](const PieceAxis& axis) { return axis.role == Role::Summed; };
  piece.axes.erase(std::remove_if(piece.axes.begin(), piece.axes.end(), isSummed), piece.axes.end());
  for (PieceAxis& axis : piece.axes) {
    axis.role = axis.role == Role::Row ? Role::Kept : axis.role;
  }
}

// Leaves to other pieces the reductions whose results are used along the row.
void loadInnerReductions(Piece& piece, const Evaluator& evaluator) {
  const bool loads_all = piece.has(Role::Row);
  const size_t before = piece.loaded.size();
  for (const Evaluator::Request& outer : evaluator.inlined()) {
    const Tensors upstream = dependencyOrder(outer.tensor->definition()->operands);
    for (const Evaluator::Request& inner : evaluator.inlined()) {
      if (loads_all || std::count(upstream.begin(), upstream.end(), inner.tensor) != 0) {
        piece.loaded.insert(inner.tensor);
      }
    }
  }
  TSFUSER_ASSERT(piece.loaded.size() > before, "no reduction can be taken out of {}", piece.values->name());
  dropRows(piece);
}

void recordPlan(Piece& piece, const Evaluator& evaluator) {
  piece.needs = evaluator.needs();
  piece.reductions.clear();
  for (const Evaluator::Request& request : evaluator.inlined()) {
    piece.reductions.push_back(request.tensor);
  }
  piece.reads.clear();
  for (const Value* value : piece.graph->live()) {
    if (value->kind == Value::Kind::Load) {
      piece.reads.insert(value->array);
    }
  }
}

// Evaluates the piece as it stands, and either records the plan or changes something and returns false.
bool tryPlan(Piece& piece, Homes& homes, const DeviceProperties& device) {
  piece.graph = graphFor(piece, homes.fusion().indices());
  KernelGraph& graph = *piece.graph;
  Evaluator evaluator(homes, graph, piece.loaded);
  const bool has_row = piece.has(Role::Row);
  const Binding binding{graph.variables(graph.kept()), graph.variables(has_row ? graph.reduced() : 0), 1,
                        has_row ? graph.all() : graph.kept()};
  const TensorView* root = piece.is_home ? piece.values : nullptr;
  try {
    addStores(piece, binding, evaluator, homes, graph);
  } catch (const Evaluator::Overflow&) {
    TSFUSER_SUPPORT(evaluator.crowded(root) != nullptr, "{} is too large to compute in kernels", piece.values->name());
    homes.spend(evaluator.pointCount());
    homes.cut(evaluator.crowded(root));
    return false;
  }
  if (const TensorView* crowded = evaluator.crowded(root)) {
    // The parts of a cat may each read all the parts of a chunk. Unrolled, they read them at the same places.
    if (!evaluator.misfits().empty() || !(refineAxes(piece, evaluator) || unrollAxes(piece, evaluator))) {
      homes.spend(evaluator.pointCount());
      homes.cut(crowded);
    }
    return false;
  }
  if (refineAxes(piece, evaluator) || (!piece.reduces() && chooseRows(piece, evaluator))) {
    return false;
  }
  if (!evaluator.misfits().empty()) {
    const size_t before = piece.loaded.size();
    for (const Evaluator::Request& request : evaluator.misfits()) {
      piece.loaded.insert(request.tensor);
    }
    TSFUSER_ASSERT(piece.loaded.size() > before, "{} does not suit its own kernel", piece.values->name());
    dropRows(piece);
    return false;
  }
  if (piece.reduces() && schedule::refuseReduction(graph, device)) {
    loadInnerReductions(piece, evaluator);
    return false;
  }
  if (unrollAxes(piece, evaluator)) {
    return false;
  }
  homes.spend(evaluator.pointCount());
  recordPlan(piece, evaluator);
  return true;
}

}  // namespace

bool Piece::has(PieceAxis::Role role) const {
  return std::any_of(axes.begin(), axes.end(), [&](const PieceAxis& axis) { return axis.role == role; });
}

Indices Piece::extents(std::initializer_list<PieceAxis::Role> roles) const {
  Indices result;
  for (const PieceAxis& axis : axes) {
    if (std::count(roles.begin(), roles.end(), axis.role) != 0) {
      result.push_back(axis.extent);
    }
  }
  return result;
}

void addStores(const Piece& piece, const Binding& binding, Evaluator& evaluator, Homes& homes, KernelGraph& graph) {
  const Indices unrolled = piece.extents({Role::Unrolled});
  const Indices extents = piece.extents({Role::Kept, Role::Row, Role::Unrolled});
  const TensorView* values = homes.resolve(piece.values);
  const bool computes = piece.is_home && values == piece.values;
  schedule::Values stores;
  for (int64_t copy = 0; copy < product(unrolled).constant(); ++copy) {
    const Indices constants = unflattenPosition(copy, unrolled);
    std::array<Indices::const_iterator, 3> next{binding.kept.begin(), binding.row.begin(), constants.begin()};
    Indices point;
    for (const PieceAxis& axis : piece.axes) {
      if (axis.role != Role::Summed) {
        point.push_back(*next.at(axis.role == Role::Kept ? 0 : axis.role == Role::Row ? 1 : 2)++);
      }
    }
    const Indices coordinates = regroupCoordinates(point, extents, piece.sizes);
    const Mapped target = piece.mapped == nullptr ? Mapped{coordinates}
                                                  : evaluator.applyMap(*piece.mapped, 2, coordinates, binding.guard);
    Value store;
    store.kind = Value::Kind::Store;
    store.dtype = piece.values->dtype();
    store.op = piece.isAtomic() ? Op::Add : Op::Copy;
    store.array = piece.home.array;
    store.index = dot(target.coordinates, piece.home.strides);
    store.guard = allOf({binding.guard, target.guard});
    store.axes = binding.axes;
    store.operands = {computes ? evaluator.compute(values, coordinates, binding.guard)
                               : evaluator.operandAt(values, coordinates, binding.guard)};
    stores.push_back(graph.add(std::move(store)));
  }
  graph.roots.insert(graph.roots.end(), stores.begin(), stores.end());
  graph.roots.insert(graph.roots.end(), evaluator.checks().begin(), evaluator.checks().end());
}

void planPiece(Piece& piece, Homes& homes, const DeviceProperties& device) {
  piece.axes.clear();
  piece.loaded.clear();
  for (const Index& size : piece.sizes) {
    homes.fusion().indices().notePositive(size);
    if (size.highest() > 1) {
      piece.axes.push_back({size});
    }
  }
  replanPiece(piece, homes, device);
}

void replanPiece(Piece& piece, Homes& homes, const DeviceProperties& device) {
  while (!tryPlan(piece, homes, device)) {
  }
}

}  // namespace tsfuser::segment
