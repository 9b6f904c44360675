#include "fuser/segment/nest_plan.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/error.h"
#include "fuser/index/bounds.h"
#include "fuser/ir/extents.h"
#include "fuser/ops/scans.h"
#include "fuser/segment/work_estimates.h"

namespace tsfuser::segment {

size_t NestPlan::Hash::operator()(const Demand* demand) const {
  size_t hash = std::hash<const TensorView*>()(demand->tensor) + demand->predicate.hash();
  for (const Index& coordinate : demand->coordinates) {
    hash = hash * 1000003 + coordinate.hash();
  }
  return hash;
}

bool NestPlan::Equal::operator()(const Demand* a, const Demand* b) const {
  return a->tensor == b->tensor && a->predicate == b->predicate && a->coordinates == b->coordinates;
}

NestPlan::NestPlan(const TensorView* values, const Indices& sizes, const ComponentSet& components,
                   const TensorMemory& memory, const Expr* scatter, const TensorSet& contracted)
    : IterationSpace(values->fusion()->indices(), components.extents, 0), sizes_(sizes), contracted_(contracted) {
  overwrites_ = scatter != nullptr && scatter->kind == ExprKind::Accumulate && scatter->op == Op::Copy;
  for (const IndexMap& component : components.components) {
    Demand point;
    point.coordinates = component(variables(all())).coordinates;
    Target& target = targets_.emplace_back();
    const Mapped mapped = scatter == nullptr ? Mapped{point.coordinates} : applyMap(*scatter, 2, point, target.lookups);
    target.store = {{memory.buffer, dot(mapped.coordinates, memory.strides), mapped.predicate},
                    scatter != nullptr && scatter->op == Op::Add};
    target.value = demandAligned(values, point);
  }
}

Demands NestPlan::takeNewDemands() {
  Demands fresh;
  for (; taken_demands_ < demands_.size(); ++taken_demands_) {
    fresh.push_back(&demands_[taken_demands_]);
  }
  return fresh;
}

Demand* NestPlan::demand(const TensorView* tensor, Indices coordinates, Index predicate, bool feeds_reduction) {
  const Indices extents = extentsOf(*tensor);
  coordinates.resize(extents.size());
  bool is_inside = true;
  for (size_t k = 0; k < extents.size(); ++k) {
    coordinates[k] = extents[k] == 1 ? 0 : coordinates[k];
    is_inside = is_inside && (predicate == 1 || isSurelyWithin(coordinates[k], extents[k]));
  }
  // An element that lies inside the tensor needs no predicate, and without one the parts of a cat can share it.
  Demand wanted{tensor, std::move(coordinates), is_inside ? 1 : predicate};
  auto found = distinct_.find(&wanted);
  if (found == distinct_.end()) {
    found = distinct_.insert(&demands_.emplace_back(std::move(wanted))).first;
  }
  (*found)->feeds_reduction = (*found)->feeds_reduction || feeds_reduction;
  return *found;
}

Demand* NestPlan::demandAligned(const TensorView* operand, const Demand& consumer) {
  return demand(operand, consumer.coordinates, consumer.predicate, consumer.feeds_reduction);
}

Mapped NestPlan::applyMap(const Expr& expr, size_t first_lookup, const Demand& point, Demands& lookups) {
  Indices arguments = point.coordinates;
  for (size_t k = first_lookup; k < expr.operands.size(); ++k) {
    const Demand* index = lookups.emplace_back(demandAligned(expr.operands[k], point));
    const Index& parameter = expr.map.parameters()[arguments.size()];
    if (!parameter.isConstant() && lookup_variables_.count(index) == 0) {
      lookup_variables_[index] = addLookupVariable(parameter.node()->operands[0], axesOf(index->coordinates));
    }
    arguments.push_back(parameter.isConstant() ? 0 : lookup_variables_.at(index));
  }
  return expr.map(arguments);
}

void NestPlan::compute(Demand& demand) {
  const Expr& expr = *demand.tensor->definition();
  demand.is_computed = true;
  if (expr.kind != ExprKind::Constant) {
    const auto own = cost::isLongReduction(*demand.tensor)  ? 1
                     : expr.kind == ExprKind::SparseProduct ? static_cast<int64_t>(entriesFor(demand).size())
                                                            : static_cast<int64_t>(cost::instructionsPerElement(expr));
    instructions_ += std::max<int64_t>(own, 1);
    arithmetic_ += own;
  }
  switch (expr.kind) {
    case ExprKind::Constant:
      return;
    case ExprKind::Iota:
      demand.iota = expr.map(demand.coordinates).coordinates[0];
      return;
    case ExprKind::Elementwise:
      return computeElementwise(demand);
    case ExprKind::Broadcast:
      demand.operands = {this->demand(expr.operands[0], operandCoordinates(expr, demand.coordinates), demand.predicate,
                                      demand.feeds_reduction)};
      return;
    case ExprKind::Reduce:
      return computeReduction(demand);
    case ExprKind::Read:
      return computeRead(demand);
    case ExprKind::SparseProduct:
      return computeSparseProduct(demand);
    case ExprKind::CheckIndex:
      demand.operands = {demandAligned(expr.operands[0], demand)};
      return;
    case ExprKind::Library:
      return computeScan(demand);
    case ExprKind::Accumulate:
    case ExprKind::Write:
      break;
  }
  throw InternalError(fmt::format("tsfuser internal error: {} has no value to compute", demand.tensor->name()));
}

void NestPlan::computeElementwise(Demand& demand) {
  const Expr& expr = *demand.tensor->definition();
  Tensors operands = expr.operands;
  if (choosesByPosition(expr)) {
    const Index condition = positionCondition(expr, demand.coordinates);
    if (condition.isConstant()) {
      operands = {operands[condition == 0 ? 2 : 1]};
    }
  }
  // A contracted product has no other use, so this is the sum that it goes into.
  for (size_t k = 0; k < expr.operands.size(); ++k) {
    if (isContracted(expr.operands[k])) {
      operands = expr.operands[k]->definition()->operands;
      operands.push_back(expr.operands[1 - k]);
    }
  }
  for (const TensorView* operand : operands) {
    demand.operands.push_back(demandAligned(operand, demand));
  }
}

void NestPlan::computeRead(Demand& demand) {
  const Expr& expr = *demand.tensor->definition();
  const TensorView* source = expr.operands[0];
  const Mapped mapped = applyMap(expr, 1, demand, demand.operands);
  const Index predicate = allOf({demand.predicate, mapped.predicate});
  demand.operand_predicate = predicate == 0 || isEmpty(source->sizes()) ? 0 : mapped.predicate;
  if (demand.operand_predicate != 0) {
    demand.operands.push_back(this->demand(source, mapped.coordinates, predicate, demand.feeds_reduction));
  }
}

void NestPlan::computeSparseProduct(Demand& demand) {
  const Expr& expr = *demand.tensor->definition();
  Indices coordinates = demand.coordinates;
  for (const SparseMatrix::Entry& entry : entriesFor(demand)) {
    coordinates.back() = entry.column;
    demand.operands.push_back(this->demand(expr.operands[0], coordinates, demand.predicate, demand.feeds_reduction));
  }
}

void NestPlan::computeReduction(Demand& demand) {
  const TensorView& reduction = *demand.tensor;
  const Indices sizes = reducedSizes(reduction);
  const Index length = product(sizes);
  const auto addOperand = [&](const Indices& reduced, const Index& predicate, bool feeds_reduction) {
    const Indices coordinates = reducedCoordinates(reduction, demand.coordinates, reduced);
    demand.operands.push_back(
        this->demand(reduction.definition()->operands[0], coordinates, predicate, feeds_reduction));
  };
  if (isEmpty(sizes)) {
    return;
  }
  if (!cost::isLongReduction(reduction)) {
    for (int64_t k = 0; k < length.constant(); ++k) {
      addOperand(unflattenPosition(k, sizes), demand.predicate, demand.feeds_reduction);
    }
    return;
  }

  accumulator_bytes_ += sizeOf(reduction.dtype());
  for (const Index& size : sizes) {
    context().notePositive(size);
  }
  if (reduced() == 0 || !holds(length <= count(reduced()))) {
    lengthenRows(demand);
  }
  if (holds(equal(length, count(reduced())))) {
    addOperand(regroup(reduced(), sizes), demand.predicate, true);
  } else {
    demand.operand_predicate = position(reduced()) < length;
    addOperand(unflattenPosition(position(reduced()), sizes), allOf({demand.predicate, demand.operand_predicate}),
               true);
  }
}

bool NestPlan::scans() const {
  return targets_[0].value->is_computed && generatedScan(*targets_[0].value->tensor) != nullptr;
}

void NestPlan::computeScan(Demand& demand) {
  TSFUSER_ASSERT(&demand == targets_[0].value && scans(), "{} must be loaded", demand.tensor->name());
  reduceAlong(axesOf(demand.coordinates[generatedScan(*demand.tensor)->axis]));
  for (const TensorView* operand : demand.tensor->definition()->operands) {
    demand.operands.push_back(demandAligned(operand, demand));
  }
}

void NestPlan::lengthenRows(const Demand& demand) {
  TSFUSER_ASSERT(!stores_rows_, "{} is longer than the rows of its kernel", demand.tensor->name());
  Demands along_rows;
  for (Demand& each : demands_) {
    if (((axesOf(each.coordinates) | axesOf(each.predicate)) & reduced()) != 0) {
      along_rows.push_back(&each);
    }
  }
  const Indices old_variables = variables(reduced());
  const Indices old_extents = extents(reduced());
  axes_.erase(std::remove_if(axes_.begin(), axes_.end(), [](const Axis& axis) { return axis.is_reduced; }),
              axes_.end());

  // The axes keep the order that they have in the operand, which is likely to be that of memory.
  size_t next = axes_.size();
  auto coordinate = demand.coordinates.rbegin();
  for (auto axis = demand.tensor->root().rbegin(); axis != demand.tensor->root().rend(); ++axis) {
    if (!(*axis)->isReduction()) {
      const AxisSet used = axesOf(*coordinate++);
      next = used == 0 ? next : std::min<size_t>(next, __builtin_ctzll(used));
    } else if ((*axis)->size().highest() > 1) {
      insertAxis(next, (*axis)->size(), true);
    }
  }
  if (old_variables.empty()) {
    return;
  }

  // The reductions that were there run along the start of the new rows.
  const Index is_inside = position(reduced()) < product(old_extents);
  for (Demand* each : along_rows) {
    each->predicate = allOf({each->predicate, is_inside});
  }
  for (Demand& each : demands_) {
    if (cost::isLongReduction(*each.tensor) && !each.operands.empty()) {
      each.operand_predicate = allOf({each.operand_predicate, is_inside});
    }
  }
  replaceVariables(old_variables, unflattenPosition(position(reduced()), old_extents));
}

void NestPlan::split(const AxisSplit& split) {
  const Axis old = axes_[split.axis];
  axes_.erase(axes_.begin() + static_cast<std::ptrdiff_t>(split.axis));
  insertAxis(split.axis, split.inner, old.is_reduced);
  insertAxis(split.axis, split.outer, old.is_reduced);
  replaceVariables({old.variable}, {position(axisBit(split.axis) | axisBit(split.axis + 1))});
}

void NestPlan::reduceAlong(AxisSet axes) {
  for (size_t k = 0; k < axes_.size(); ++k) {
    axes_[k].is_reduced = (axes & axisBit(k)) != 0;
  }
  stores_rows_ = true;
}

void NestPlan::replaceVariables(const Indices& variables, const Indices& values) {
  const auto rewrite = [&](Index& index) { index = IndexMap(variables, {{index}})(values).coordinates[0]; };
  distinct_.clear();
  for (Demand& each : demands_) {
    std::for_each(each.coordinates.begin(), each.coordinates.end(), rewrite);
    rewrite(each.predicate);
    rewrite(each.iota);
    rewrite(each.operand_predicate);
    distinct_.insert(&each);
  }
  for (auto& [variable, coordinates] : lookup_coordinates_) {
    std::for_each(coordinates.begin(), coordinates.end(), rewrite);
  }
  for (Target& target : targets_) {
    rewrite(target.store.address);
    rewrite(target.store.predicate);
  }
}

const std::vector<SparseMatrix::Entry>& entriesFor(const Demand& demand) {
  // Where its predicate fails, a demand may lie outside the tensor.
  static const std::vector<SparseMatrix::Entry> none;
  const auto& rows = demand.tensor->definition()->matrix->rows;
  const auto row = static_cast<size_t>(demand.coordinates.back().constant());
  return row < rows.size() ? rows[row] : none;
}

}  // namespace tsfuser::segment
