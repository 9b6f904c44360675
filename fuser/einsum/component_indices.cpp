#include "fuser/einsum/component_indices.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/ir/extents.h"
#include "fuser/ir/sparse_matrix.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

// Gathered features have components if their last axes hold at most this many elements, after a longer axis of at least
// this many channels.
constexpr int64_t kMostComponents = 16;
constexpr int64_t kLeastChannels = 16;
// Past this many indices for one tensor, the search gives up, and takes them to differ from element to element.
constexpr size_t kMostIndices = 512;

// How many of the last axes hold the components of features that have `extents`.
size_t countComponentAxes(const Indices& extents) {
  int64_t components = 1;
  for (size_t axis = extents.size(); axis-- > 1;) {
    if (!extents[axis].isConstant()) {
      break;
    }
    const int64_t extent = extents[axis].constant();
    if (extent > kMostComponents / components) {
      return extent >= kLeastChannels && extent > components ? extents.size() - axis - 1 : 0;
    }
    components *= std::max<int64_t>(extent, 1);
  }
  return 0;
}

// A constant says only that the element has components where the predicate holds.
void addIndex(ComponentIndex one, std::vector<ComponentIndex>& indices) {
  one = one.index.isConstant() ? ComponentIndex{0, one.predicate} : one;
  if (one.predicate != 0 && indices.size() <= kMostIndices &&
      std::find(indices.begin(), indices.end(), one) == indices.end()) {
    indices.push_back(one);
  }
}

bool isGather(const Expr& expr) {
  return expr.kind == ExprKind::Read && expr.operands.size() > 1;
}

// The operands that a kernel would compute in passing, at coordinates that it knows when it is generated.
Tensors followedOperands(const TensorView& tensor) {
  const Expr* expr = tensor.definition();
  Tensors followed;
  if (expr != nullptr && !isGather(*expr) && (cost::isRecomputable(tensor) || expr->kind == ExprKind::Reduce)) {
    std::copy_if(expr->operands.begin(), expr->operands.end(), std::back_inserter(followed),
                 [](const TensorView* operand) { return cost::isRecomputable(*operand); });
  }
  return followed;
}

bool hasDivision(const Index& index) {
  bool found = false;
  forEachPart(index, [&](const Index& part) { found = found || isDivision(part); });
  return found;
}

}  // namespace

Indices ComponentIndices::variablesOf(const TensorView& tensor) {
  Indices variables = extentsOf(tensor);
  variables_.resize(std::max(variables_.size(), variables.size()));
  for (size_t axis = 0; axis < variables.size(); ++axis) {
    const auto [entry, is_new] = variables_[axis].try_emplace(variables[axis]);
    variables[axis] = entry->second = is_new ? tensor.fusion()->indices().variable(entry->first) : entry->second;
  }
  return variables;
}

std::vector<ComponentIndex> ComponentIndices::at(const TensorView& tensor, const Indices& coordinates) {
  Summary moved;
  if (hasComponents(tensor)) {
    inherit(tensor, {coordinates}, moved);
  }
  return std::move(moved.indices);
}

std::vector<int> ComponentIndices::componentAxes(const TensorView& tensor) {
  const std::vector<ComponentIndex>& indices = summaryOf(tensor).indices;
  const Indices variables = indices.empty() ? Indices{} : variablesOf(tensor);
  std::vector<int> axes;
  for (size_t axis = 0; axis < variables.size(); ++axis) {
    const auto chooses = [&](const ComponentIndex& x) {
      return dependsOn(x.index, variables[axis]) && !hasDivision(x.index);
    };
    if (!variables[axis].isConstant() && tensor.sizes()[axis].isConstant() &&
        std::any_of(indices.begin(), indices.end(), chooses)) {
      axes.push_back(static_cast<int>(axis));
    }
  }
  return axes;
}

const ComponentIndices::Summary& ComponentIndices::summaryOf(const TensorView& tensor) {
  const auto isMissing = [&](const TensorView* x) { return summaries_.count(x) == 0; };
  for (std::vector<const TensorView*> path{&tensor}; isMissing(&tensor);) {
    const Tensors operands = followedOperands(*path.back());
    if (const auto missing = std::find_if(operands.begin(), operands.end(), isMissing); missing != operands.end()) {
      path.push_back(*missing);
    } else {
      summaries_.emplace(path.back(), summarize(*path.back()));
      path.pop_back();
    }
  }
  return summaries_.at(&tensor);
}

void ComponentIndices::inherit(const TensorView& operand, const Mapped& where, Summary& summary) {
  const Indices variables = variablesOf(operand);
  Indices coordinates = where.coordinates;
  coordinates.resize(variables.size());
  for (const auto& [index, predicate, is_row] : summaries_.at(&operand).indices) {
    const Mapped own{{index}, predicate};
    const Mapped moved = coordinates == variables ? own : IndexMap(variables, own)(coordinates);
    addIndex({moved.coordinates[0], allOf({moved.predicate, where.predicate}), is_row}, summary.indices);
  }
}

ComponentIndices::Summary ComponentIndices::summarize(const TensorView& tensor) {
  Summary summary;
  const Expr* expr = tensor.definition();
  if (expr == nullptr || !isFloating(tensor.dtype())) {
    return summary;
  }
  summary.is_gathered = isGather(*expr);
  for (const TensorView* operand : followedOperands(tensor)) {
    summary.is_gathered = summary.is_gathered || summaries_.at(operand).is_gathered;
    if (summaries_.at(operand).indices.empty()) {
      continue;
    }
    Indices at = variablesOf(tensor);
    if (expr->kind == ExprKind::Read) {
      inherit(*operand, expr->map(at), summary);
    } else if (expr->kind == ExprKind::Broadcast) {
      inherit(*operand, {operandCoordinates(*expr, at)}, summary);
    } else if (expr->kind == ExprKind::SparseProduct) {
      for (int64_t column = 0; column < expr->matrix->columns; ++column) {
        at.back() = column;
        inherit(*operand, {at}, summary);
      }
    } else if (cost::isLongReduction(tensor)) {
      Indices reduced = reducedSizes(tensor);
      std::transform(reduced.begin(), reduced.end(), reduced.begin(),
                     [&](const Index& size) { return tensor.fusion()->indices().variable(size); });
      inherit(*operand, {reducedCoordinates(tensor, at, reduced)}, summary);
    } else if (expr->kind == ExprKind::Reduce) {
      const Indices sizes = reducedSizes(tensor);
      for (int64_t k = 0; k < product(sizes).constant(); ++k) {
        inherit(*operand, {reducedCoordinates(tensor, at, unflattenPosition(k, sizes))}, summary);
      }
    } else {
      inherit(*operand, {at}, summary);
    }
  }
  if (expr->kind == ExprKind::SparseProduct) {
    addIndex({variablesOf(tensor).back(), 1, true}, summary.indices);
  }
  const bool is_features = summary.is_gathered && !cost::isLongReduction(tensor);
  const Indices extents = is_features ? extentsOf(tensor) : Indices{};
  for (size_t axis = extents.size() - countComponentAxes(extents); axis < extents.size(); ++axis) {
    if (extents[axis] != 1) {
      addIndex({variablesOf(tensor)[axis], 1}, summary.indices);
    }
  }
  if (summary.indices.size() > kMostIndices) {
    summary.indices = {{tensor.fusion()->indices().variable(kLongestSparseSide), 1, true}};
  }
  return summary;
}

// The sum is the product with a row of ones.
TensorView* sumComponents(TensorView* tensor, const std::vector<int>& axes) {
  Indices kept = tensor->sizes();
  Indices sizes;
  std::vector<int> order;
  Index terms = 1;
  for (int axis = 0; axis < tensor->rank(); ++axis) {
    if (std::count(axes.begin(), axes.end(), axis) == 0) {
      order.push_back(axis);
      sizes.push_back(kept[axis]);
    } else {
      terms = terms * std::exchange(kept[axis], 1);
    }
  }
  if (terms.constant() > kLongestSparseSide) {
    return reshape(reduce(Op::Add, axes, tensor), kept);
  }
  SparseMatrix ones{{}, terms.constant()};
  ones.rows.resize(1);
  for (int64_t column = 0; column < ones.columns; ++column) {
    ones.rows[0].push_back({column, 1});
  }
  order.insert(order.end(), axes.begin(), axes.end());
  sizes.push_back(terms);
  return reshape(sparseProduct(std::make_shared<SparseMatrix>(std::move(ones)), reshape(permute(tensor, order), sizes)),
                 kept);
}

}  // namespace tsfuser
