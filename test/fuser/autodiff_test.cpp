// The shape of derivatives. test/python/test_training.py checks their values.

#include <gmock/gmock.h>

#include <algorithm>

#include "fuser/autodiff/derivative.h"
#include "fuser/ops/arithmetic.h"
#include "fuser/ops/inputs.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

class Autodiff : public testing::Test {
 protected:
  static int64_t count(TensorView* root, ExprKind kind) {
    const Tensors needed = dependencyOrder({root});
    return std::count_if(needed.begin(), needed.end(), [&](const TensorView* tensor) {
      return tensor->definition() != nullptr && tensor->definition()->kind == kind;
    });
  }

  static TensorView* gradient(TensorView* output, TensorView* source) {
    return differentiate({output}, {expand(constant(1.0, DataType::Float), output->sizes())}, {source}).at(source);
  }

  TensorView* gather(TensorView* table, TensorView* index) {
    const Index rows = table->sizes()[0];
    const IndexMap map(fusion_.indices(), index->sizes(), [](const Indices& at) { return Mapped{{at[1]}}; }, {rows});
    return gatherRead(table, index->sizes(), map, {checkIndex(index, rows)});
  }

  Fusion fusion_;
  FusionGuard guard_{&fusion_};
};

TEST_F(Autodiff, ASumKeepsNothing) {
  TensorView* x = makeContiguousTensor(2);
  TensorView* bias = makeContiguousTensor(1);
  const Derivative derivative(fusion_, {add(x, bias)}, {x, bias});
  EXPECT_THAT(derivative.needs().sources, UnorderedElementsAre(x, bias));
  EXPECT_THAT(derivative.needs().inputs, IsEmpty());
  EXPECT_THAT(derivative.needs().results, IsEmpty());
}

TEST_F(Autodiff, AProductKeepsOnlyTheOtherFactor) {
  TensorView* x = makeContiguousTensor(1);
  TensorView* y = makeContiguousTensor(1);
  EXPECT_THAT(Derivative(fusion_, {mul(x, y)}, {x}).needs().inputs, ElementsAre(y));
}

TEST_F(Autodiff, ALongReductionIsKeptAndAShortOneIsRepeated) {
  TensorView* wide = makeConcreteTensor({-1, 17});
  TensorView* narrow = makeConcreteTensor({-1, 3});
  TensorView* sum = reduce(Op::Add, {1}, wide);
  const Derivative derivative(fusion_, {sin(sum), sin(reduce(Op::Add, {1}, narrow))}, {wide, narrow});
  EXPECT_THAT(derivative.needs().results, ElementsAre(sum));
  EXPECT_EQ(derivative.needs().differentiable_results, 1);
  EXPECT_THAT(derivative.needs().inputs, ElementsAre(narrow));
}

TEST_F(Autodiff, DetachStopsAGradientAndFloorMakesItZero) {
  TensorView* x = makeContiguousTensor(1);
  TensorView* detached = detach(x);
  EXPECT_EQ(needingGradients({detached}, {x}).count(detached), 0);
  EXPECT_EQ(gradient(floor(x), x), nullptr);
}

TEST_F(Autodiff, AViewNeedsNoAtomics) {
  TensorView* x = makeConcreteTensor({6, 8});
  TensorView* result = gradient(permute(slice(x, 1, 1, 7, 2), {1, 0}), x);
  EXPECT_EQ(count(result, ExprKind::Accumulate), 0);
  EXPECT_EQ(result->sizes(), x->sizes());
}

TEST_F(Autodiff, ScattersShareOneBuffer) {
  TensorView* table = makeConcreteTensor({9});
  TensorView* result = gradient(sub(gather(table, makeConcreteTensor({20}, DataType::Int64)),
                                    gather(table, makeConcreteTensor({20}, DataType::Int64))),
                                table);
  ASSERT_EQ(result->definition()->kind, ExprKind::Accumulate);
  EXPECT_EQ(result->definition()->operands[0]->definition()->kind, ExprKind::Accumulate);
}

TEST_F(Autodiff, TwoUsesOfABroadcastCostOneReduction) {
  TensorView* x = makeConcreteTensor({5, 7});
  TensorView* scale = makeConcreteTensor({5, 1});
  EXPECT_EQ(count(gradient(mul(add(x, scale), scale), scale), ExprKind::Reduce), 1);
}

TEST_F(Autodiff, ALongChainNeedsNoDeepStack) {
  TensorView* x = makeContiguousTensor(1);
  TensorView* h = x;
  for (int k = 0; k < 20000; ++k) {
    h = sin(h);
  }
  EXPECT_THAT(Derivative(fusion_, {h}, {x}).needs().inputs, ElementsAre(x));
}

}  // namespace
}  // namespace tsfuser
