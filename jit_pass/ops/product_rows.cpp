// The matmul family. Each op is views around one matrixProduct.

#include "fuser/cost/cost_model.h"
#include "fuser/ops/library.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/reductions.h"
#include "jit_pass/ops/library_call.h"
#include "jit_pass/ops/op_table.h"

namespace tsfuser {
namespace {

TensorView* factor(const Call& call, size_t k) {
  const Operand tensor = libraryOperand(call, k);
  TSFUSER_SUPPORT(c10::isFloatingType(tensor.dtype()), "argument {} does not hold floats", k);
  TSFUSER_CHECK(tensor.rank() > 0, "a matrix product takes no 0-dim tensor");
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

// Each vector along the last axis of `left`, times the matrix `right`.
TensorView* multiplyRows(TensorView* left, TensorView* right, TensorView* addend = nullptr) {
  Indices sizes = leadingSizes(*left, 1);
  TensorView* result = matrixProduct(reshape(left, {product(sizes), left->sizes().back()}), right, addend);
  sizes.push_back(result->sizes().back());
  return reshape(result, sizes);
}

// Whether each matrix is so small that one thread can hold it. A library would use a sliver of each of its tiles.
bool hasTinyMatrices(const TensorView& batch) {
  const Indices sizes = batch.sizes();
  const Index elements = sizes[sizes.size() - 2] * sizes.back();
  return elements.isConstant() && elements.constant() <= cost::kLongestUnrolledReduction;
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
  const auto inBatch = [](Indices leading, const TensorView& matrices) {
    const Indices sizes = matrices.sizes();
    leading.insert(leading.end(), sizes.end() - 2, sizes.end());
    return leading;
  };
  if (hasTinyMatrices(*left) && hasTinyMatrices(*right) && left->dtype() == right->dtype() &&
      !is16BitFloat(left->dtype())) {
    const int inner = static_cast<int>(batch.size()) + 1;
    TSFUSER_CHECK(left->sizes().back() == right->sizes()[right->rank() - 2],
                  "the sizes of a matrix product do not agree");
    return sum(mul(unsqueeze(expand(left, inBatch(batch, *left)), inner + 1),
                   unsqueeze(expand(right, inBatch(batch, *right)), inner - 1)),
               {inner});
  }
  const auto flattened = [&](TensorView* x) {
    return reshape(expand(x, inBatch(batch, *x)), inBatch({product(batch)}, *x));
  };
  TensorView* result = matrixProduct(flattened(left), flattened(right));
  return reshape(result, inBatch(batch, *result));
}

void give(Call& call, TensorView* result) {
  call.giveContiguous(result, toScalarType(result->dtype()));
}

// A vector on the left is one row, and a vector on the right is one column.
void buildMatmul(Call& call) {
  TensorView* left = factor(call, 0);
  TensorView* right = factor(call, 1);
  if (right->rank() <= 2) {
    give(call, right->rank() == 2 ? multiplyRows(left, right) : squeeze(multiplyRows(left, unsqueeze(right, 1)), {-1}));
  } else {
    give(call,
         left->rank() > 1 ? multiplyBatches(left, right) : squeeze(multiplyBatches(unsqueeze(left, 0), right), {-2}));
  }
}

void buildLinear(Call& call) {
  TensorView* input = factor(call, 0);
  TensorView* weight = factor(call, 1);
  TensorView* bias = call.isNone(2) ? nullptr : factor(call, 2);
  TSFUSER_SUPPORT(weight->rank() == 2 && (bias == nullptr || bias->sizes() == leadingSizes(*weight, 1)),
                  "the weight is not a matrix with one bias for each row");
  give(call, multiplyRows(input, permute(weight, {1, 0}), bias));
}

void buildAddmm(Call& call) {
  const auto isOne = [](const c10::Scalar& scale) { return scale.equal(1); };
  TensorView* addend = factor(call, 0);
  TensorView* right = factorOfRank(call, 2, 2);
  if (call.operand(3).meets(isOne) && call.operand(4).meets(isOne) && addend->sizes() == Indices{right->sizes()[1]}) {
    give(call, matrixProduct(factorOfRank(call, 1, 2), right, addend));
    return;
  }
  const Indices sizes{factorOfRank(call, 1, 2)->sizes()[0], right->sizes()[1]};
  giveAtenCall(call, [&](c10::IntArrayRef) { return Indices(sizes); });
}

auto productOfRank(int rank) {
  return [rank](Call& call) { give(call, matrixProduct(factorOfRank(call, 0, rank), factorOfRank(call, 1, rank))); };
}

}  // namespace

void addProductRows(OpRows& rows) {
  const size_t first = rows.size();
  rows.push_back({"aten::linear", OpKind::Library, buildLinear});
  rows.push_back({"aten::matmul", OpKind::Library, buildMatmul});
  rows.push_back({"aten::mm", OpKind::Library, productOfRank(2)});
  rows.push_back({"aten::bmm", OpKind::Library, productOfRank(3)});
  rows.push_back({"aten::addmm", OpKind::Library, buildAddmm});
  NewRows(rows, first).with(&OpRow::autocast_type, AutocastType::Lower);
}

}  // namespace tsfuser
