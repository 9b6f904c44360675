#include "fuser/ops/library.h"

#include <algorithm>
#include <numeric>

#include "fuser/error.h"
#include "fuser/ir/layout.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

std::vector<int> rowMajor(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

Tensors callLibrary(const std::shared_ptr<const LibraryCall>& call, const Tensors& operands,
                    const std::vector<LibraryResult>& results) {
  TSFUSER_ASSERT(operands.size() == call->operands.size() && results.size() == call->result_orders.size(),
                 "{} has other operands or results than its call describes", call->function->name());
  Fusion& fusion = *operands.at(0)->fusion();
  Tensors tensors;
  for (const auto& [dtype, sizes] : results) {
    Expr expr;
    expr.kind = ExprKind::Library;
    expr.operands = operands;
    expr.call = call;
    expr.result = tensors.size();
    tensors.push_back(fusion.define(fusion.newTensor(dtype, newAxes(fusion, sizes)), std::move(expr)));
  }
  return tensors;
}

Tensors resultsOfStep(const Expr& expr) {
  Tensors results(expr.call->result_orders.size());
  results[expr.result] = expr.output;
  for (const Expr* use : expr.operands[0]->uses()) {
    if (use->call == expr.call && use->result != expr.result && use->operands == expr.operands) {
      results[use->result] = use->output;
    }
  }
  return results;
}

int64_t positionOfStep(const TensorView& result) {
  int64_t position = result.id();
  for (const Expr* use : result.uses()) {
    position = std::min<int64_t>(position, use->output->id());
  }
  return position;
}

Indices libraryResultStrides(const TensorView& result) {
  const Expr& expr = *result.definition();
  return stridesInOrder(result.sizes(), expr.call->result_orders[expr.result]);
}

TensorView* converted(TensorView* value, DataType dtype) {
  if (value->dtype() == dtype) {
    return value;
  }
  if (value->dtype() == DataType::Float && is16BitFloat(dtype) && value->isMadeBy(Op::Cast) &&
      value->operand()->dtype() == dtype) {
    return value->operand();
  }
  const auto known = std::find_if(value->uses().begin(), value->uses().end(), [&](const Expr* use) {
    return use->applies(Op::Cast) && use->output->dtype() == dtype;
  });
  return known == value->uses().end() ? cast(value, dtype) : (*known)->output;
}

TensorView* asStored(TensorView* value, DataType dtype) {
  if (value->dtype() == dtype) {
    return value;
  }
  std::vector<const Expr*> views;
  for (; value->definition() != nullptr && value->definition()->isView(); value = value->definition()->operands[0]) {
    views.push_back(value->definition());
  }
  Fusion& fusion = *value->fusion();
  value = converted(value, dtype);
  for (auto view = views.rbegin(); view != views.rend(); ++view) {
    Domain root;
    for (const IterDomain* axis : (*view)->output->root()) {
      root.push_back(fusion.newAxis(axis->type(), axis->size()));
    }
    Expr expr = **view;
    expr.operands = {value};
    value = fusion.define(fusion.newTensor(dtype, root), std::move(expr));
  }
  return value;
}

// The gradient of a factor is another product, in the factors' type.
Tensors MatrixProduct::gradients(const Expr& expr, TensorView* gradient, const std::vector<bool>& /*wanted*/) const {
  const auto transposed = [](TensorView* factor) {
    return permute(factor, factor->rank() == 2 ? std::vector{1, 0} : std::vector{0, 2, 1});
  };
  const Tensors& operands = expr.operands;
  TensorView* stored = asStored(gradient, operands[0]->dtype());
  return {matrixProduct(stored, transposed(operands[1]), nullptr, expr.call->function),
          matrixProduct(transposed(operands[0]), stored, nullptr, expr.call->function),
          operands.size() > 2 ? reduce(Op::Add, {0}, gradient) : nullptr};
}

TensorView* matrixProduct(TensorView* left, TensorView* right, TensorView* addend,
                          std::shared_ptr<const LibraryFunction> differentiated) {
  const int rank = left->rank();
  TSFUSER_ASSERT((rank == 2 || (rank == 3 && addend == nullptr)) && right->rank() == rank,
                 "a matrix product of ranks {} and {}", rank, right->rank());
  const DataType dtype = left->dtype();
  TSFUSER_CHECK(right->dtype() == dtype && (addend == nullptr || addend->dtype() == dtype),
                "the operands of a matrix product differ in type");
  Indices sizes = left->sizes();
  const Indices others = right->sizes();
  TSFUSER_CHECK(holds(equal(sizes[rank - 1], others[rank - 2])) && (rank == 2 || holds(equal(sizes[0], others[0]))) &&
                    (addend == nullptr || (addend->rank() == 1 && holds(equal(addend->sizes()[0], others[1])))),
                "the sizes of a matrix product do not agree");
  sizes.back() = others.back();

  const LibraryCall::Operand factor{OperandLayouts::Matrix, rowMajor(rank)};
  const char* name = rank == 3 ? "bmm" : addend == nullptr ? "mm" : "addmm";
  LibraryCall call{
      std::make_shared<MatrixProduct>(name, std::move(differentiated)), {factor, factor}, {rowMajor(rank)}};
  Tensors operands{left, right};
  if (addend != nullptr) {
    call.operands.push_back({OperandLayouts::Strided, {0}});
    operands.push_back(addend);
  }
  return callLibrary(std::make_shared<LibraryCall>(std::move(call)), operands, {{dtype, sizes}})[0];
}

}  // namespace tsfuser
