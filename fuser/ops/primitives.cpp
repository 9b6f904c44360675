#include "fuser/ops/primitives.h"

#include <algorithm>

#include "fuser/error.h"
#include "fuser/ir/reduction_identity.h"
#include "fuser/ir/sparse_matrix.h"
#include "fuser/ir/wrap_axis.h"

namespace tsfuser {
namespace {

Domain copyAxes(const TensorView& tensor) {
  Domain axes;
  for (const IterDomain* axis : tensor.axes()) {
    axes.push_back(tensor.fusion()->newAxis(axis->type(), axis->size()));
  }
  return axes;
}

Expr exprOf(ExprKind kind, Tensors operands, Op op = Op::Copy) {
  Expr expr;
  expr.kind = kind;
  expr.op = op;
  expr.operands = std::move(operands);
  return expr;
}

TensorView* define(Fusion& fusion, DataType dtype, const Domain& root, Expr expr) {
  return fusion.define(fusion.newTensor(dtype, root), std::move(expr));
}

// Sizes that are not known yet are compared when the Fusion meets its inputs.
bool differ(const Index& a, const Index& b) {
  return a.isConstant() && b.isConstant() && a != b;
}

// The axes of an elementwise result. A constant size is preferred, as it makes better code.
Domain joinAxes(const Tensors& operands) {
  const TensorView* widest = *std::max_element(operands.begin(), operands.end(),
                                               [](const auto* a, const auto* b) { return a->rank() < b->rank(); });
  std::vector<IterType> types(widest->rank(), IterType::Broadcast);
  Indices sizes(widest->rank(), 1);
  for (const TensorView* operand : operands) {
    const Domain axes = operand->axes();
    TSFUSER_CHECK(axes.empty() || axes.size() == sizes.size(), "{} has rank {} but {} has rank {}: broadcast it first",
                  operand->name(), axes.size(), widest->name(), sizes.size());
    for (size_t k = 0; k < axes.size(); ++k) {
      const Index& size = axes[k]->size();
      if (axes[k]->isBroadcast() && size == 1) {
        continue;
      }
      const bool is_first = types[k] == IterType::Broadcast && sizes[k] == 1;
      TSFUSER_CHECK(is_first || !differ(size, sizes[k]), "axis {} of {} has size {}, which does not broadcast with {}",
                    k, operand->name(), toString(size), toString(sizes[k]));
      sizes[k] = is_first || size.isConstant() ? size : sizes[k];
      types[k] = axes[k]->isBroadcast() ? types[k] : IterType::Iteration;
    }
  }
  Domain root;
  for (size_t k = 0; k < sizes.size(); ++k) {
    root.push_back(widest->fusion()->newAxis(types[k], sizes[k]));
  }
  return root;
}

Expr mappedExpr(ExprKind kind, Tensors operands, const Tensors& lookups, IndexMap map, size_t rank) {
  TSFUSER_ASSERT(map.parameters().size() == rank + lookups.size(), "a map takes {} values, not {}",
                 map.parameters().size(), rank + lookups.size());
  TSFUSER_ASSERT(static_cast<int>(map.result().coordinates.size()) == operands[0]->rank(),
                 "a map gives {} coordinates for {}", map.result().coordinates.size(), operands[0]->name());
  for (TensorView* lookup : lookups) {
    TSFUSER_CHECK(lookup->rank() == 0 || lookup->rank() == static_cast<int>(rank), "the index {} has rank {}, not {}",
                  lookup->name(), lookup->rank(), rank);
    operands.push_back(lookup);
  }
  Expr expr = exprOf(kind, std::move(operands));
  expr.map = std::move(map);
  return expr;
}

}  // namespace

Domain newAxes(Fusion& fusion, const Indices& sizes) {
  Domain axes;
  for (const Index& size : sizes) {
    axes.push_back(fusion.newAxis(size == 1 ? IterType::Broadcast : IterType::Iteration, size));
  }
  return axes;
}

TensorView* constant(const Number& value, DataType dtype) {
  Expr expr = exprOf(ExprKind::Constant, {});
  expr.number = convertNumber(value, dtype);
  return define(FusionGuard::current(), dtype, {}, std::move(expr));
}

TensorView* iota(const Indices& sizes, const std::function<Index(const Indices&)>& function, DataType dtype) {
  Fusion& fusion = FusionGuard::current();
  Expr expr = exprOf(ExprKind::Iota, {});
  expr.map = IndexMap(fusion.indices(), sizes, [&](const Indices& at) { return Mapped{{function(at)}}; });
  const DataType exact = isFloating(dtype) ? DataType::Int64 : dtype;
  return cast(define(fusion, exact, newAxes(fusion, sizes), std::move(expr)), dtype);
}

TensorView* elementwise(Op op, const Tensors& operands, DataType dtype) {
  TSFUSER_ASSERT(!operands.empty(), "an elementwise op has operands");
  return define(*operands[0]->fusion(), dtype, joinAxes(operands), exprOf(ExprKind::Elementwise, operands, op));
}

TensorView* cast(TensorView* tensor, DataType dtype) {
  return tensor->dtype() == dtype ? tensor : elementwise(Op::Cast, {tensor}, dtype);
}

TensorView* broadcast(TensorView* tensor, const std::vector<bool>& new_axes) {
  TSFUSER_CHECK(std::count(new_axes.begin(), new_axes.end(), false) == tensor->rank(),
                "a broadcast of {} needs one false flag for each of its {} axes", tensor->name(), tensor->rank());
  Fusion& fusion = *tensor->fusion();
  Domain root = copyAxes(*tensor);
  for (size_t k = 0; k < new_axes.size(); ++k) {
    if (new_axes[k]) {
      root.insert(root.begin() + static_cast<std::ptrdiff_t>(k), fusion.newAxis(IterType::Broadcast, 1));
    }
  }
  Expr expr = exprOf(ExprKind::Broadcast, {tensor});
  expr.new_axes = new_axes;
  return define(fusion, tensor->dtype(), root, std::move(expr));
}

TensorView* expand(TensorView* tensor, const Indices& sizes) {
  const size_t rank = tensor->rank();
  TSFUSER_CHECK(rank <= sizes.size(), "cannot expand {} of rank {} to rank {}", tensor->name(), rank, sizes.size());
  if (rank < sizes.size()) {
    std::vector<bool> new_axes(sizes.size() - rank, true);
    new_axes.resize(sizes.size(), false);
    tensor = broadcast(tensor, new_axes);
  }
  if (tensor->sizes() == sizes) {
    return tensor;
  }
  Fusion& fusion = *tensor->fusion();
  Domain root;
  for (const IterDomain* axis : tensor->axes()) {
    const Index& size = sizes[root.size()];
    TSFUSER_CHECK(axis->size() == 1 || !differ(axis->size(), size), "cannot expand axis {} of {} from size {} to {}",
                  root.size(), tensor->name(), toString(axis->size()), toString(size));
    root.push_back(fusion.newAxis(axis->size() == 1 ? IterType::Broadcast : axis->type(), size));
  }
  return define(fusion, tensor->dtype(), root, exprOf(ExprKind::Elementwise, {tensor}));
}

TensorView* sparseProduct(std::shared_ptr<const SparseMatrix> matrix, TensorView* vectors) {
  Fusion& fusion = *vectors->fusion();
  Domain root = copyAxes(*vectors);
  TSFUSER_ASSERT(!root.empty() && holds(equal(root.back()->size(), matrix->columns)),
                 "{} has no vectors of {} elements", vectors->name(), matrix->columns);
  root.back() = newAxes(fusion, {static_cast<int64_t>(matrix->rows.size())})[0];
  Expr expr = exprOf(ExprKind::SparseProduct, {vectors});
  expr.matrix = std::move(matrix);
  return define(fusion, vectors->dtype(), root, std::move(expr));
}

TensorView* reductionOp(Op op, const std::vector<int>& axes, const Number& initial, TensorView* tensor) {
  reductionIdentity(op, tensor->dtype());
  TSFUSER_CHECK(!is16BitFloat(tensor->dtype()), "cast {} to Float before reducing it", tensor->name());
  Fusion& fusion = *tensor->fusion();
  Domain root = copyAxes(*tensor);
  for (const int axis : axes) {
    IterDomain*& reduced = root[wrapAxis(axis, tensor->rank(), tensor)];
    TSFUSER_CHECK(!reduced->isReduction(), "axis {} of {} is reduced twice", axis, tensor->name());
    reduced = fusion.newAxis(IterType::Reduction, reduced->size());
  }
  Expr expr = exprOf(ExprKind::Reduce, {tensor}, op);
  expr.number = convertNumber(initial, tensor->dtype());
  return define(fusion, tensor->dtype(), root, std::move(expr));
}

TensorView* reduce(Op op, const std::vector<int>& axes, TensorView* tensor) {
  return reductionOp(op, axes, reductionIdentity(op, tensor->dtype()), tensor);
}

TensorView* read(TensorView* source, const Indices& sizes, IndexMap map, std::optional<IndexMap> inverse) {
  TensorView* result = gatherRead(source, sizes, std::move(map), {});
  result->definition()->inverse = std::move(inverse);
  return result;
}

TensorView* gatherRead(TensorView* source, const Indices& sizes, IndexMap map, const Tensors& lookups) {
  Fusion& fusion = *source->fusion();
  return define(fusion, source->dtype(), newAxes(fusion, sizes),
                mappedExpr(ExprKind::Read, {source}, lookups, std::move(map), sizes.size()));
}

TensorView* accumulate(TensorView* base, TensorView* values, IndexMap map, const Tensors& lookups) {
  TSFUSER_CHECK(base->dtype() == values->dtype(), "cannot add {} of type {} into {} of type {}", values->name(),
                typeName(values->dtype()), base->name(), typeName(base->dtype()));
  Fusion& fusion = *base->fusion();
  Expr expr = mappedExpr(ExprKind::Accumulate, {base, values}, lookups, std::move(map), values->rank());
  expr.op = Op::Add;
  return define(fusion, base->dtype(), newAxes(fusion, base->sizes()), std::move(expr));
}

TensorView* checkIndex(TensorView* index, const Index& extent) {
  TSFUSER_CHECK(isIntegral(index->dtype()), "the index {} has type {}", index->name(), typeName(index->dtype()));
  Expr expr = exprOf(ExprKind::CheckIndex, {index});
  expr.map = IndexMap(Indices(index->rank(), 0), {{extent}});
  return define(*index->fusion(), index->dtype(), copyAxes(*index), std::move(expr));
}

TensorView* write(TensorView* target, TensorView* values, IndexMap map) {
  TSFUSER_CHECK(target->definition() == nullptr && target->dtype() == values->dtype(),
                "{} can be written only to an input of its own type", values->name());
  Fusion& fusion = *target->fusion();
  return define(fusion, target->dtype(), newAxes(fusion, values->sizes()),
                mappedExpr(ExprKind::Write, {target, values}, {}, std::move(map), values->rank()));
}

}  // namespace tsfuser
