#include "fuser/segment/joining.h"

#include <algorithm>

#include "fuser/ops/primitives.h"
#include "fuser/schedule/reduction.h"

namespace tsfuser::segment {
namespace {

using Role = PieceAxis::Role;

// Below this many points a launch costs more than the work, so unrelated results share one.
constexpr int64_t kSmallKernel = int64_t{1} << 19;
constexpr size_t kMostArrays = 160;
constexpr size_t kMostValues = 4000;

bool sharesArray(const Segment& segment, const Piece& piece) {
  return std::any_of(piece.reads.begin(), piece.reads.end(),
                     [&](const Array* x) { return segment.reads.count(x) != 0; });
}

bool hasRoom(const Segment& segment, const Piece& piece) {
  return segment.reads.size() + piece.reads.size() + segment.pieces.size() < kMostArrays &&
         segment.graph->live().size() < kMostValues;
}

// The hints are asked first, so that spaces which merely differ leave no guard behind.
bool areEqual(const Index& a, const Index& b) {
  return a.hint() == b.hint() && holds(equal(a, b));
}

Indices regroup(const KernelGraph& graph, AxisSet axes, const Indices& to) {
  return regroupCoordinates(graph.variables(axes), graph.extents(axes), to);
}

std::optional<Binding> bindAlike(const KernelGraph& graph, const Piece& piece) {
  const Indices kept = piece.extents({Role::Kept});
  if (piece.reduces()) {
    const Indices reduced = piece.extents({Role::Row, Role::Summed});
    const Index length = graph.count(graph.reduced());
    const bool has_row = piece.has(Role::Row);
    const bool fits = has_row
                          ? areEqual(product(reduced), length)
                          : graph.reduced() != 0 && product(reduced).hint() <= length.hint() &&
                                (areEqual(product(reduced), length) || holds(graph.count(graph.all()) <= kSmallKernel));
    if (!fits || !areEqual(product(kept), graph.count(graph.kept()))) {
      return std::nullopt;
    }
    return Binding{regroup(graph, graph.kept(), kept), has_row ? regroup(graph, graph.reduced(), reduced) : Indices{},
                   1, has_row ? graph.all() : graph.kept()};
  }
  for (const AxisSet axes : {graph.all(), graph.kept()}) {
    if (areEqual(product(kept), graph.count(axes))) {
      return Binding{regroup(graph, axes, kept), {}, 1, axes};
    }
  }
  return std::nullopt;
}

// A smaller piece rides along in the first threads.
std::optional<Binding> bindRider(const KernelGraph& graph, const Piece& piece) {
  const Indices kept = piece.extents({Role::Kept});
  const Index count = graph.count(graph.all());
  if (piece.reduces() || product(kept).hint() > count.hint() || count.hint() > kSmallKernel) {
    return std::nullopt;
  }
  holds(allOf({product(kept) <= count, count <= kSmallKernel}));
  const Index position = flattenCoordinates(graph.variables(graph.all()), graph.extents(graph.all()));
  return Binding{unflattenPosition(position, kept), {}, position < product(kept), graph.all()};
}

// Whether two kernels with reductions run along the same axes of memory.
bool runAlike(const KernelGraph& a, const KernelGraph& b) {
  const auto isInner = [](const KernelGraph& graph) {
    const std::vector<schedule::Access> accesses = schedule::accessesOf(graph);
    return (graph.reduced() & schedule::axisBit(schedule::dominantAccess(accesses).innermost())) != 0;
  };
  return isInner(a) == isInner(b);
}

// Runs `add`, and takes its roots back out unless the kernel can have them.
bool tryAdding(Segment& segment, const Piece& piece, Homes& homes, const DeviceProperties& device,
               const std::function<void(Evaluator&)>& add) {
  KernelGraph& graph = *segment.graph;
  const size_t roots = graph.roots.size();
  Evaluator evaluator(homes, graph, piece.loaded);
  bool is_taken = false;
  try {
    add(evaluator);
    const auto isPlanned = [&](const TensorView* x) {
      return std::count(piece.needs.begin(), piece.needs.end(), x) != 0;
    };
    is_taken = evaluator.misfits().empty() &&
               std::all_of(evaluator.needs().begin(), evaluator.needs().end(), isPlanned) &&
               (graph.reduced() == 0 || !schedule::refuseReduction(graph, device));
  } catch (const Evaluator::Overflow&) {
    is_taken = false;
  }
  if (!is_taken) {
    graph.roots.resize(roots);
    return false;
  }
  for (const Value* value : graph.live()) {
    if (value->kind == Value::Kind::Load) {
      segment.reads.insert(value->array);
    }
  }
  return true;
}

// A reduction whose axes are some that are kept, then the reduced ones, then more that are kept.
struct Columns {
  Indices batch;
  Indices rows;
  Indices columns;
};

std::optional<Columns> asColumns(const TensorView& reduction) {
  Columns result;
  for (const IterDomain* axis : reduction.root()) {
    if (axis->isReduction() && !result.columns.empty()) {
      return std::nullopt;
    }
    (axis->isReduction() ? result.rows : result.rows.empty() ? result.batch : result.columns).push_back(axis->extent());
  }
  return result;
}

// The leading kept axes that hold `count` points.
std::optional<AxisSet> findBatch(const KernelGraph& graph, const Index& count) {
  AxisSet batch = 0;
  for (size_t k = 0; k < graph.axes().size() && graph.count(batch).hint() < count.hint(); ++k) {
    batch |= graph.kept() & schedule::axisBit(k);
  }
  return areEqual(graph.count(batch), count) ? std::optional(batch) : std::nullopt;
}

void addColumnStore(KernelGraph& graph, Evaluator& evaluator, const TensorView& reduction, const Array* array) {
  const Columns shape = *asColumns(reduction);
  Indices point = regroup(graph, graph.batch, shape.batch);
  for (const Indices& part :
       {regroup(graph, graph.kept() & ~graph.batch, shape.rows), regroup(graph, graph.reduced(), shape.columns)}) {
    point.insert(point.end(), part.begin(), part.end());
  }
  Value store;
  store.kind = Value::Kind::ColumnStore;
  store.dtype = reduction.dtype();
  store.op = reduction.definition()->op;
  store.array = array;
  store.axes = graph.all();
  store.operands = {evaluator.operandAt(reduction.definition()->operands[0], point, 1)};
  graph.roots.push_back(graph.add(std::move(store)));
  graph.roots.insert(graph.roots.end(), evaluator.checks().begin(), evaluator.checks().end());
}

// A tensor that no expression defines, of the shape of `reduction` with its rows cut down to `parts`.
TensorView* makePartials(Fusion& fusion, const TensorView& reduction, int64_t parts) {
  Domain root;
  for (const IterDomain* axis : reduction.root()) {
    const Index size = axis->isReduction() ? std::exchange(parts, 1) : axis->size();
    root.push_back(fusion.newAxis(axis->isBroadcast() ? IterType::Broadcast : IterType::Iteration, size));
  }
  return fusion.newTensor(reduction.dtype(), root);
}

TensorView* reduceLike(const TensorView& reduction, TensorView* partials) {
  std::vector<int> axes;
  for (size_t k = 0; k < reduction.root().size(); ++k) {
    if (reduction.root()[k]->isReduction()) {
      axes.push_back(static_cast<int>(k));
    }
  }
  return reductionOp(reduction.definition()->op, axes, reduction.definition()->number, partials);
}

}  // namespace

bool join(Segment& segment, const Piece& piece, Homes& homes, const DeviceProperties& device) {
  KernelGraph& graph = *segment.graph;
  if (!hasRoom(segment, piece)) {
    return false;
  }
  std::optional<Binding> binding = bindAlike(graph, piece);
  const bool is_small = graph.count(graph.all()).hint() <= kSmallKernel;
  const bool is_related = sharesArray(segment, piece) || segment.pieces[0]->sizes == piece.sizes;
  if (binding && !is_small && (!is_related || (piece.reduces() && !runAlike(graph, *piece.graph)))) {
    return false;
  }
  binding = binding ? binding : bindRider(graph, piece);
  return binding && tryAdding(segment, piece, homes, device,
                              [&](Evaluator& evaluator) { addStores(piece, *binding, evaluator, homes, graph); });
}

std::vector<const TensorView*> joinColumns(Segment& segment, const Piece& piece, Homes& homes,
                                           const DeviceProperties& device) {
  KernelGraph& graph = *segment.graph;
  const auto isLater = [](const Value* root) { return root->stage > 1; };
  if (graph.reduced() == 0 || !piece.has(Role::Summed) || !sharesArray(segment, piece) || !hasRoom(segment, piece) ||
      std::any_of(piece.graph->roots.begin(), piece.graph->roots.end(), isLater)) {
    return {};
  }
  std::vector<const TensorView*> reductions;
  AxisSet batch = graph.batch;
  for (const TensorView* reduction : piece.reductions) {
    const std::optional<Columns> shape = asColumns(*reduction);
    const bool agrees = shape && areEqual(product(shape->columns), graph.count(graph.reduced())) &&
                        areEqual(product(shape->batch) * product(shape->rows), graph.count(graph.kept()));
    const std::optional<AxisSet> ours = agrees ? findBatch(graph, product(shape->batch)) : std::nullopt;
    if (!ours || ((graph.parts != 0 || !reductions.empty()) && batch != *ours)) {
      return {};
    }
    batch = *ours;
    if (std::count(reductions.begin(), reductions.end(), reduction) == 0) {
      reductions.push_back(reduction);
    }
  }

  const int64_t parts_before = graph.parts;
  graph.batch = batch;
  graph.parts = parts_before != 0 ? parts_before : schedule::chooseColumnParts(graph, batch, device);
  std::vector<TensorView*> partials;
  const bool is_taken = tryAdding(segment, piece, homes, device, [&](Evaluator& evaluator) {
    for (const TensorView* reduction : reductions) {
      partials.push_back(makePartials(homes.fusion(), *reduction, graph.parts));
      addColumnStore(graph, evaluator, *reduction, homes.of(partials.back()).array);
    }
  });
  if (!is_taken) {
    graph.parts = parts_before;
    return {};
  }
  for (size_t k = 0; k < reductions.size(); ++k) {
    homes.replace(reductions[k], reduceLike(*reductions[k], partials[k]));
  }
  return {partials.begin(), partials.end()};
}

}  // namespace tsfuser::segment
