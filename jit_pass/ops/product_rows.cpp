// The matmul family. Each op is views around products of matrices, and the cost model makes each of those either
// generated code or a library step.

#include "fuser/cost/products.h"
#include "fuser/ops/library.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/reductions.h"
#include "jit_pass/builder/autocast.h"
#include "jit_pass/builder/in_place.h"
#include "jit_pass/ops/library_call.h"
#include "jit_pass/ops/matrix_rows.h"
#include "jit_pass/ops/op_table.h"

namespace tsfuser {
namespace {

// The value of argument `k`, in its own dtype. A product with an empty factor is never a library step.
TensorView* factor(const Call& call, size_t k) {
  const Operand tensor = call.tensor(k).isEmpty() ? call.tensor(k) : libraryOperand(call, k);
  TSFUSER_SUPPORT(c10::isFloatingType(tensor.dtype()), "argument {} does not hold floats", k);
  TSFUSER_CHECK(tensor.dtype() == call.tensor(0).dtype(), "the operands of a matrix product differ in type");
  return storedValue(tensor);
}

TensorView* factorOfRank(const Call& call, size_t k, int rank) {
  TensorView* value = factor(call, k);
  TSFUSER_CHECK(value->rank() == rank, "argument {} has rank {}, not {}", k, value->rank(), rank);
  return value;
}

Indices leadingSizes(const TensorView& tensor, int dropped) {
  Indices sizes = tensor.sizes();
  sizes.resize(sizes.size() - dropped);
  return sizes;
}

TensorView* widened(TensorView* value) {
  return cast(value, computeType(value->dtype()));
}

// The product as generated code, in the compute type. The axes before the last two broadcast.
TensorView* inlinedProduct(TensorView* left, TensorView* right) {
  TSFUSER_CHECK(holds(equal(left->sizes().back(), right->sizes().end()[-2])),
                "the sizes of a matrix product do not agree");
  return sum(mul(unsqueeze(widened(left), -1), unsqueeze(widened(right), -3)), {-2});
}

// Each vector along the last axis of `left`, times the matrix `right`, plus the vector `addend` if there is one.
TensorView* multiplyRows(TensorView* left, TensorView* right, TensorView* addend = nullptr) {
  Indices sizes = leadingSizes(*left, 1);
  const Index rows = product(sizes);
  const Index inner = left->sizes().back();
  sizes.push_back(right->sizes().back());
  if (!cost::isWorthInlining({1, rows, inner, sizes.back()}, left->dtype())) {
    return reshape(matrixProduct(reshape(left, {rows, inner}), right, addend), sizes);
  }
  TensorView* result =
      left->rank() > 1 ? inlinedProduct(left, right) : squeeze(inlinedProduct(unsqueeze(left, 0), right), {0});
  return addend == nullptr ? result : add(result, widened(addend)).tensor();
}

// Both have at least two axes, and those before the last two broadcast.
TensorView* multiplyBatches(TensorView* left, TensorView* right) {
  Indices batch = leadingSizes(*left, 2);
  const Indices others = leadingSizes(*right, 2);
  batch.insert(batch.begin(), std::max(batch.size(), others.size()) - batch.size(), 1);
  for (size_t k = 0; k < others.size(); ++k) {
    Index& size = batch[batch.size() - others.size() + k];
    TSFUSER_CHECK(size == 1 || others[k] == 1 || holds(equal(size, others[k])), "the batches do not broadcast");
    size = size == 1 ? others[k] : size;
  }
  // A factor that the whole batch shares adds to the rows or the columns of a single product.
  cost::ProductSizes sizes{product(batch), left->sizes().end()[-2], left->sizes().back(), right->sizes().back()};
  if (product(others) == 1) {
    sizes.rows = sizes.rows * std::exchange(sizes.batch, 1);
  } else if (product(leadingSizes(*left, 2)) == 1) {
    sizes.columns = sizes.columns * std::exchange(sizes.batch, 1);
  }
  if (cost::isWorthInlining(sizes, left->dtype())) {
    return inlinedProduct(left, right);
  }
  const auto inBatch = [](Indices leading, const TensorView& matrices) {
    const Indices own = matrices.sizes();
    leading.insert(leading.end(), own.end() - 2, own.end());
    return leading;
  };
  const auto flattened = [&](TensorView* x) {
    return reshape(expand(x, inBatch(batch, *x)), inBatch({product(batch)}, *x));
  };
  TensorView* result = matrixProduct(flattened(left), flattened(right));
  return reshape(result, inBatch(batch, *result));
}

// As torch.matmul: a vector on the left is one row, and a vector on the right is one column.
TensorView* matmul(TensorView* left, TensorView* right) {
  TSFUSER_CHECK(left->rank() > 0 && right->rank() > 0, "a matrix product takes no 0-dim tensor");
  if (right->rank() <= 2) {
    return right->rank() == 2 ? multiplyRows(left, right) : squeeze(multiplyRows(left, unsqueeze(right, 1)), {-1});
  }
  return left->rank() > 1 ? multiplyBatches(left, right) : squeeze(multiplyBatches(unsqueeze(left, 0), right), {-2});
}

void give(Call& call, TensorView* result) {
  call.giveContiguous(result, call.tensor(0).dtype());
}

void buildMatmul(Call& call) {
  give(call, matmul(factor(call, 0), factor(call, 1)));
}

// For the ops that take only certain ranks, and do not broadcast.
auto productOfRanks(int left_rank, int right_rank) {
  return [=](Call& call) {
    TensorView* left = factorOfRank(call, 0, left_rank);
    TensorView* right = factorOfRank(call, 1, right_rank);
    TSFUSER_CHECK(left_rank < 3 || holds(equal(left->sizes()[0], right->sizes()[0])), "the batches differ in size");
    give(call, matmul(left, right));
  };
}

void buildLinear(Call& call) {
  TensorView* input = factor(call, 0);
  TensorView* weight = factor(call, 1);
  TensorView* bias = call.isNone(2) ? nullptr : factor(call, 2);
  TSFUSER_CHECK(input->rank() > 0, "a matrix product takes no 0-dim tensor");
  TSFUSER_SUPPORT(weight->rank() == 2 &&
                      (bias == nullptr || (bias->rank() == 1 && holds(equal(bias->sizes()[0], weight->sizes()[0])))),
                  "the weight is not a matrix with one bias for each row");
  give(call, multiplyRows(input, permute(weight, {1, 0}), bias));
}

// beta * addend + alpha * product, as generated code. What a scale of 0 multiplies is not read, so its NaNs do not
// spread.
void giveScaledSum(Call& call, TensorView* addend, TensorView* product) {
  const auto scaled = [&](TensorView* value, const Operand& scale) {
    const Term number = scale.as(call.tensor(0).dtype());
    return where(eq(number, 0), 0, value) * number;
  };
  give(call, scaled(product, call.operand(4)) + scaled(expand(widened(addend), product->sizes()), call.operand(3)));
}

void buildAddmm(Call& call) {
  const auto isOne = [](const c10::Scalar& scale) { return scale.equal(1); };
  TensorView* addend = factor(call, 0);
  TensorView* left = factorOfRank(call, 1, 2);
  TensorView* right = factorOfRank(call, 2, 2);
  const Indices sizes{left->sizes()[0], right->sizes()[1]};
  if (call.operand(3).meets(isOne) && call.operand(4).meets(isOne) && addend->sizes() == Indices{sizes[1]}) {
    give(call, multiplyRows(left, right, addend));
  } else if (cost::isWorthInlining({1, sizes[0], left->sizes()[1], sizes[1]}, left->dtype())) {
    giveScaledSum(call, addend, inlinedProduct(left, right));
  } else {
    giveAtenCall(call, [&](c10::IntArrayRef) { return Indices(sizes); });
  }
}

void buildBaddbmm(Call& call) {
  TensorView* left = factorOfRank(call, 1, 3);
  TensorView* right = factorOfRank(call, 2, 3);
  const Indices sizes{left->sizes()[0], left->sizes()[1], right->sizes()[2]};
  TSFUSER_CHECK(holds(equal(sizes[0], right->sizes()[0])), "the batches differ in size");
  // Eager scales the product before it rounds it to 16 bits, in which it might overflow.
  if (is16BitFloat(left->dtype()) &&
      !cost::isWorthInlining({sizes[0], sizes[1], left->sizes()[2], sizes[2]}, left->dtype())) {
    return giveAtenCall(call, [&](c10::IntArrayRef) { return Indices(sizes); });
  }
  giveScaledSum(call, factor(call, 0), widened(matmul(left, right)));
}

// By repeated squaring, with the products in eager's order.
void buildMatrixPower(Call& call) {
  const Operand matrices = call.tensor(0);
  const int64_t exponent = call.integer(1);
  checkSquare(matrices);
  TSFUSER_SUPPORT(!isAutocastOn(call.deviceOf(matrices).type()), "autocast chooses the type of each of its products");
  if (exponent == -1) {
    call.give(inverted(matrices));
    return;
  }
  TensorView* square = exponent < 0 ? storedValue(inverted(matrices)) : factor(call, 0);
  const DataType dtype = square->dtype();
  TensorView* power = nullptr;
  for (int64_t rest = exponent; rest != 0; rest /= 2) {
    if (rest % 2 != 0) {
      power = power == nullptr ? square : asStored(matmul(power, square), dtype);
    }
    square = rest / 2 == 0 ? square : asStored(matmul(square, square), dtype);
  }
  if (power == nullptr) {
    const auto is_diagonal = [](const Indices& at) { return equal(at.end()[-2], at.back()); };
    power = withZeroGradient(call, expand(positionMask(matrices.sizes(), is_diagonal), matrices.sizes()), matrices);
  }
  give(call, power);
}

}  // namespace

void addProductRows(OpRows& rows) {
  const size_t first = rows.size();
  rows.push_back({"aten::linear", OpKind::Library, buildLinear});
  rows.push_back({"aten::matmul", OpKind::Library, buildMatmul});
  rows.push_back({"aten::mm", OpKind::Library, productOfRanks(2, 2)});
  rows.push_back({"aten::bmm", OpKind::Library, productOfRanks(3, 3)});
  rows.push_back({"aten::mv", OpKind::Library, productOfRanks(2, 1)});
  rows.push_back({"aten::addmm", OpKind::Library, buildAddmm});
  rows.push_back({"aten::baddbmm", OpKind::Library, buildBaddbmm});
  NewRows(rows, first).with(&OpRow::autocast_type, AutocastType::Lower);
  addRow(rows, {"aten::dot", OpKind::Library, productOfRanks(1, 1)}).with(&OpRow::autocast_type, AutocastType::Widest);
  addRow(rows, {"aten::linalg_matrix_power", OpKind::Library, buildMatrixPower});
}

}  // namespace tsfuser
