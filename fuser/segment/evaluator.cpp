#include "fuser/segment/evaluator.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/error.h"
#include "fuser/index/bounds.h"
#include "fuser/ops/primitive_table.h"
#include "fuser/ops/primitives.h"

namespace tsfuser::segment {
namespace {

using Kind = Value::Kind;

// A stencil's worth: an element may be computed this many times over before it is cheaper to store it.
constexpr size_t kMostRecomputations = 9;
// The most places at which one thread computes a tensor, and how many such points a kernel has beyond one a tensor.
constexpr size_t kMostPoints = 256;
constexpr size_t kMostExtraPoints = 30000;
// The CUDA compiler's time grows exponentially with the divisions that an address nests.
constexpr int kMostNestedDivisions = 10;

Value valueOf(Kind kind, DataType dtype, schedule::Values operands = {}) {
  Value value;
  value.kind = kind;
  value.dtype = dtype;
  value.operands = std::move(operands);
  return value;
}

bool isTrue(const Value& constant) {
  return std::get<bool>(convertNumber(constant.number, DataType::Bool));
}

bool mayCut(const TensorView& tensor) {
  return tensor.definition() != nullptr && tensor.definition()->kind != ExprKind::CheckIndex;
}

bool doesArithmetic(const TensorView& tensor) {
  const Expr* expr = tensor.definition();
  return expr != nullptr &&
         (expr->kind == ExprKind::Reduce || (expr->kind == ExprKind::Elementwise && expr->op > Op::Where));
}

}  // namespace

bool Evaluator::Request::isWorthRows(const Index& rows) const {
  return rows.hint() <= 2 * product(extentsOf(*tensor)).hint();
}

size_t Evaluator::PointHash::operator()(const Point& point) const {
  size_t hash = point.guard.hash();
  for (const Index& coordinate : point.coordinates) {
    hash = hash * 1000003 + coordinate.hash();
  }
  return hash;
}

const Value* Evaluator::constant(const Number& number, DataType dtype) {
  Value value = valueOf(Kind::Constant, dtype);
  value.number = convertNumber(number, dtype);
  return graph_.add(std::move(value));
}

const Value* Evaluator::coordinate(const Index& index, DataType dtype) {
  if (index.isConstant()) {
    return constant(index.constant(), dtype);
  }
  Value value = valueOf(Kind::Coordinate, dtype);
  value.index = index;
  return graph_.add(std::move(value));
}

const Value* Evaluator::elementwise(Op op, DataType dtype, schedule::Values operands, bool approximate) {
  if (op == Op::Where) {
    // A cat chooses between reads that have each made the same choice already.
    const Value* taken = operands[1];
    if (taken->kind == Kind::Elementwise && taken->op == Op::Where && taken->operands[0] == operands[0]) {
      operands[1] = taken->operands[1];
    }
  }
  if (op == Op::Cast && operands[0]->kind == Kind::Constant && !isFloating(dtype) && !isFloating(operands[0]->dtype)) {
    return constant(operands[0]->number, dtype);
  }
  // A 16-bit value that is only moved was widened for nothing.
  if (const Value* wide = operands[0]; op == Op::Cast && is16BitFloat(dtype) && wide->dtype == DataType::Float &&
                                       wide->op == Op::Cast && wide->operands[0]->dtype == dtype) {
    return wide->operands[0];
  }
  Value value = valueOf(Kind::Elementwise, dtype, std::move(operands));
  value.op = op;
  value.approximate = approximate;
  return graph_.add(std::move(value));
}

const Value* Evaluator::where(const Index& condition, const Value* value, const Value* otherwise) {
  return condition == 1
             ? value
             : elementwise(Op::Where, value->dtype, {coordinate(condition, DataType::Bool), value, otherwise});
}

const Value* Evaluator::load(const TensorView* tensor, const Indices& coordinates, const Index& guard) {
  const Home& home = homes_.of(tensor);
  if (home.array->parameter.kind != Parameter::Kind::Input && std::count(needs_.begin(), needs_.end(), tensor) == 0) {
    needs_.push_back(tensor);
  }
  Value value = valueOf(home.array->is_scalar ? Kind::Parameter : Kind::Load, tensor->dtype());
  value.array = home.array;
  if (!home.array->is_scalar) {
    value.index = dot(coordinates, home.strides);
    value.guard = guard;
  }
  return graph_.add(std::move(value));
}

const Value* Evaluator::evaluate(const TensorView* tensor, Indices coordinates, Index guard) {
  tensor = homes_.resolve(tensor);
  bool is_inside = true;
  size_t k = 0;
  for (const IterDomain* axis : tensor->logical()) {
    if (!axis->isReduction()) {
      coordinates[k] = axis->extent() == 1 ? 0 : coordinates[k];
      is_inside = is_inside && (guard == 1 || isSurelyWithin(coordinates[k], axis->extent()));
      ++k;
    }
  }
  // Reads that are safe anyway are shared by all the branches of a choice.
  guard = is_inside ? 1 : guard;

  Points& known = points_[tensor];
  Point point{std::move(coordinates), guard};
  if (const auto found = known.find(point); found != known.end()) {
    return found->second;
  }
  const Expr* expr = tensor->definition();
  const Value* value = nullptr;
  if (expr == nullptr || homes_.isCut(tensor) || loaded_.count(tensor) != 0) {
    value = load(tensor, point.coordinates, guard);
  } else if (expr->kind == ExprKind::Reduce) {
    value = computeReduction(*expr, point.coordinates, guard, true);
  } else {
    value = compute(tensor, point.coordinates, guard);
  }
  known.emplace(std::move(point), value);
  ++point_count_;
  if (hasOverflowed()) {
    throw Overflow();
  }
  return value;
}

const Value* Evaluator::compute(const TensorView* tensor, const Indices& coordinates, const Index& guard) {
  const Expr& expr = *tensor->definition();
  switch (expr.kind) {
    case ExprKind::Constant:
      return constant(expr.number, tensor->dtype());
    case ExprKind::Iota:
      return coordinate(expr.map(coordinates).coordinates[0], tensor->dtype());
    case ExprKind::Elementwise:
      return computeElementwise(expr, coordinates, guard);
    case ExprKind::Broadcast: {
      Indices kept;
      for (size_t k = 0; k < coordinates.size(); ++k) {
        if (!expr.new_axes[k]) {
          kept.push_back(coordinates[k]);
        }
      }
      return evaluate(expr.operands[0], std::move(kept), guard);
    }
    case ExprKind::Reduce:
      return computeReduction(expr, coordinates, guard, false);
    case ExprKind::Read:
      return computeRead(expr, coordinates, guard);
    case ExprKind::CheckIndex:
      return computeCheck(expr, coordinates, guard);
    case ExprKind::Accumulate:
    case ExprKind::Write:
      break;
  }
  throw InternalError(fmt::format("tsfuser internal error: {} has no value to compute", tensor->name()));
}

const Value* Evaluator::computeElementwise(const Expr& expr, const Indices& coordinates, const Index& guard) {
  const DataType dtype = expr.output->dtype();
  const auto at = [&](const TensorView* operand) { return operandAt(operand, coordinates, guard); };
  if (expr.op == Op::Copy || expr.op == Op::Detach) {
    return at(expr.operands[0]);
  }
  if (expr.op == Op::Where) {
    if (const Value* condition = at(expr.operands[0]); condition->kind == Kind::Constant) {
      return at(expr.operands[isTrue(*condition) ? 1 : 2]);
    }
  }
  for (size_t k = 0; k < 2 && (expr.op == Op::Add || expr.op == Op::Sub); ++k) {
    if (homes_.isContracted(expr.operands[k])) {
      const Tensors& factors = expr.operands[k]->definition()->operands;
      schedule::Values operands{at(factors[0]), at(factors[1]), at(expr.operands[1 - k])};
      if (expr.op == Op::Sub) {
        const Value*& negated = operands[k == 0 ? 2 : 0];
        negated = elementwise(Op::Neg, dtype, {negated});
      }
      return elementwise(Op::Fma, dtype, std::move(operands));
    }
  }
  schedule::Values operands;
  std::transform(expr.operands.begin(), expr.operands.end(), std::back_inserter(operands), at);
  return elementwise(expr.op, dtype, std::move(operands), expr.approximate);
}

Mapped Evaluator::applyMap(const Expr& expr, size_t first_lookup, const Indices& coordinates, const Index& guard) {
  Indices arguments = coordinates;
  for (size_t k = first_lookup; k < expr.operands.size(); ++k) {
    const Value* index = operandAt(expr.operands[k], coordinates, guard);
    const Index& parameter = expr.map.parameters()[arguments.size()];
    arguments.push_back(parameter.isConstant() ? 0 : graph_.lookup(index, parameter.node()->operands[0]));
  }
  return expr.map(arguments);
}

int Evaluator::nestedDivisions(const Index& index) {
  if (index.isHost() || isKind(index, IndexKind::Variable)) {
    return 0;
  }
  if (const auto found = nested_divisions_.find(index); found != nested_divisions_.end()) {
    return found->second;
  }
  int most = 0;
  for (const Index& operand : index.node()->operands) {
    most = std::max(most, nestedDivisions(operand));
  }
  const bool divides = isKind(index, IndexKind::Divide) || isKind(index, IndexKind::Remainder);
  return nested_divisions_[index] = most + (divides ? 1 : 0);
}

const Value* Evaluator::computeRead(const Expr& expr, const Indices& coordinates, const Index& guard) {
  const TensorView* source = expr.operands[0];
  const Mapped mapped = applyMap(expr, 1, coordinates, guard);
  const Index inner_guard = allOf({guard, mapped.guard});
  if (mapped.guard == 0 || isEmpty(source->sizes())) {
    return constant(false, source->dtype());
  }
  const auto isDeep = [&](const Index& coordinate) { return nestedDivisions(coordinate) >= kMostNestedDivisions; };
  if (mayCut(*source) && std::any_of(mapped.coordinates.begin(), mapped.coordinates.end(), isDeep)) {
    homes_.cut(homes_.resolve(source));
  }
  const Value* value = evaluate(source, mapped.coordinates, inner_guard);
  const bool is_zero_outside = value->kind == Kind::Load && allOf({value->guard, mapped.guard}) == value->guard;
  return is_zero_outside ? value : where(mapped.guard, value, constant(false, source->dtype()));
}

const Value* Evaluator::computeCheck(const Expr& expr, const Indices& coordinates, const Index& guard) {
  Value check = valueOf(Kind::Check, expr.output->dtype(), {operandAt(expr.operands[0], coordinates, guard)});
  check.index = expr.map.result().coordinates[0];
  check.guard = guard;
  return checks_.emplace_back(graph_.add(std::move(check)));
}

// It must be one value for each row, and no longer than one.
bool Evaluator::suitsRows(const Request& request, const Index& guard) const {
  return graph_.reduced() != 0 && graph_.axesOf(request.coordinates) == graph_.kept() &&
         (graph_.axesOf(guard) & graph_.reduced()) == 0 && request.isWorthRows(graph_.count(graph_.kept())) &&
         holds(request.count <= graph_.count(graph_.reduced()));
}

const Value* Evaluator::computeReduction(const Expr& expr, const Indices& coordinates, const Index& guard,
                                         bool may_load) {
  const TensorView* tensor = expr.output;
  const DataType dtype = tensor->dtype();
  const Indices sizes = reducedSizes(*tensor);
  if (isEmpty(sizes)) {
    return constant(expr.number, dtype);
  }
  const Request request{tensor, coordinates, product(sizes)};
  const auto operandWith = [&](const Indices& reduced, const Index& inner_guard) {
    Indices point;
    auto next_kept = coordinates.begin();
    auto next_reduced = reduced.begin();
    for (const IterDomain* axis : tensor->root()) {
      point.push_back(axis->isReduction() ? *next_reduced++ : *next_kept++);
    }
    return operandAt(expr.operands[0], point, inner_guard);
  };
  const Number identity = reductionIdentity(expr.op, dtype);

  if (request.count.isConstant() && request.count.constant() <= cost::kLongestUnrolledReduction) {
    unrolled_.push_back(request);
    // Adding to 0.0 does change a float: it makes -0.0 positive.
    const bool starts_neutral = expr.number == identity && !(expr.op == Op::Add && isFloating(dtype));
    const Value* total = starts_neutral ? nullptr : constant(expr.number, dtype);
    for (int64_t k = 0; k < request.count.constant(); ++k) {
      const Value* next = operandWith(unflattenPosition(k, sizes), guard);
      total = total == nullptr ? next : elementwise(expr.op, dtype, {total, next});
    }
    return total;
  }
  if (!suitsRows(request, guard)) {
    misfits_.push_back(request);
    return may_load ? load(tensor, coordinates, guard) : constant(identity, dtype);
  }

  inlined_.push_back(request);
  for (const Index& size : sizes) {
    graph_.context().notePositive(size);
  }
  const Indices variables = graph_.variables(graph_.reduced());
  const Indices extents = graph_.extents(graph_.reduced());
  const Value* operand = nullptr;
  if (holds(equal(request.count, product(extents)))) {
    operand = operandWith(regroupCoordinates(variables, extents, sizes), guard);
  } else {
    const Index position = flattenCoordinates(variables, extents);
    const Index is_inside = position < request.count;
    operand = where(is_inside, operandWith(unflattenPosition(position, sizes), allOf({guard, is_inside})),
                    constant(identity, dtype));
  }
  Value reduction = valueOf(Kind::Reduce, dtype, {operand});
  reduction.op = expr.op;
  reduction.number = expr.number;
  return graph_.add(std::move(reduction));
}

// Whether the points overlap, as those of a stencil do, and are not just many, as the elements of a short axis are.
bool Evaluator::isRedundant(const TensorView* tensor, const Points& points) const {
  std::map<std::vector<int64_t>, size_t> alike;
  size_t most = 0;
  AxisSet axes = 0;
  for (const auto& [point, value] : points) {
    std::vector<int64_t> constants;
    for (const Index& coordinate : point.coordinates) {
      constants.push_back(coordinate.isConstant() ? coordinate.constant() : -1);
    }
    axes |= graph_.axesOf(point.coordinates);
    most = std::max(most, ++alike[constants]);
  }
  const double computed = static_cast<double>(points.size()) * static_cast<double>(graph_.count(axes).hint());
  return most > kMostRecomputations &&
         computed > static_cast<double>(kMostRecomputations) * static_cast<double>(product(extentsOf(*tensor)).hint());
}

bool Evaluator::hasOverflowed() const {
  return point_count_ > points_.size() + kMostExtraPoints;
}

const TensorView* Evaluator::crowded(const TensorView* root) const {
  const bool has_overflowed = hasOverflowed();
  const TensorView* latest = nullptr;
  for (const auto& [tensor, points] : points_) {
    const bool is_candidate = tensor != root && points.size() > (has_overflowed ? 1 : kMostRecomputations) &&
                              mayCut(*tensor) && !homes_.isCut(tensor) && loaded_.count(tensor) == 0 &&
                              (latest == nullptr || tensor->id() > latest->id());
    if (is_candidate &&
        (has_overflowed || (doesArithmetic(*tensor) && (points.size() > kMostPoints || isRedundant(tensor, points))))) {
      latest = tensor;
    }
  }
  return latest;
}

}  // namespace tsfuser::segment
