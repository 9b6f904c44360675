// The shape of derivatives. test/python/test_training.py checks their values.

#include <gmock/gmock.h>

#include <algorithm>

#include "fuser/autodiff/backward_plan.h"
#include "fuser/ops/arithmetic.h"
#include "fuser/ops/inputs.h"
#include "fuser/ops/reductions.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;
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

  TensorView* addOutput(TensorView* value) {
    TensorView* output = elementwise(Op::Copy, {value}, value->dtype());
    fusion_.addOutput(output);
    return output;
  }

  // Inputs keep their values and outputs do not, unless `lifetimes_` says otherwise.
  std::vector<NodePlan> plan(const Tensors& values, const Tensors& sources) {
    Tensors outputs;
    for (TensorView* value : values) {
      outputs.push_back(fusion_.isOutput(value) ? value : addOutput(value));
    }
    for (const TensorView* tensor : dependencyOrder(outputs)) {
      if (tensor->definition() == nullptr) {
        lifetimes_.emplace(tensor, Lifetime::Stays);
      }
    }
    return planBackward(fusion_, outputs, sources, lifetimes_, [&](TensorView* value) {
      stored_.push_back(value);
      return addOutput(value);
    });
  }

  // The inputs and outputs that the one node saves, apart from those that are stored for it alone.
  Tensors saved(const Tensors& values, const Tensors& sources) {
    const std::vector<NodePlan> nodes = plan(values, sources);
    EXPECT_THAT(nodes, SizeIs(1));
    Tensors holders;
    for (const NodePlan::Saved& each : nodes[0].saved) {
      if (lifetimes_.count(each.holder) != 0) {
        holders.push_back(each.holder);
      }
    }
    return holders;
  }

  Fusion fusion_;
  FusionGuard guard_{&fusion_};
  TensorLifetimes lifetimes_;
  Tensors stored_;
};

TEST_F(Autodiff, ASumSavesNothing) {
  TensorView* x = makeContiguousTensor(2);
  TensorView* bias = makeContiguousTensor(1);
  const std::vector<NodePlan> nodes = plan({add(x, bias)}, {x, bias});
  ASSERT_THAT(nodes, SizeIs(1));
  EXPECT_THAT(nodes[0].sources, UnorderedElementsAre(x, bias));
  EXPECT_THAT(nodes[0].saved, IsEmpty());
}

TEST_F(Autodiff, AProductSavesOnlyTheOtherFactor) {
  TensorView* x = makeContiguousTensor(1);
  TensorView* y = makeContiguousTensor(1);
  EXPECT_THAT(saved({mul(x, y)}, {x}), ElementsAre(y));
  EXPECT_THAT(stored_, IsEmpty());
}

TEST_F(Autodiff, ALongReductionIsSavedAndAShortOneIsRepeated) {
  TensorView* wide = makeConcreteTensor({-1, 17});
  TensorView* narrow = makeConcreteTensor({-1, 3});
  lifetimes_ = {{wide, Lifetime::Retained}, {narrow, Lifetime::Retained}};
  TensorView* sum = reduce(Op::Add, {1}, wide);
  const std::vector<NodePlan> nodes = plan({mul(sum, reduce(Op::Add, {1}, narrow))}, {wide, narrow});
  EXPECT_THAT(stored_, ElementsAre(sum));
  EXPECT_THAT(nodes.at(0).seeded, SizeIs(2));
  EXPECT_EQ(nodes.at(0).saved.at(0).holder, narrow);
}

TEST_F(Autodiff, ASumOfInputsIsSavedInPlaceOfItsTerms) {
  TensorView* x = makeConcreteTensor({1000});
  TensorView* sum = add(x, makeConcreteTensor({1000}));
  EXPECT_THAT(saved({mul(sum, sum)}, {x}), IsEmpty());
  EXPECT_THAT(stored_, ElementsAre(sum));
}

TEST_F(Autodiff, AnOutputIsSavedInPlaceOfAnInputOfItsSize) {
  TensorView* x = makeContiguousTensor(1);
  TensorView* output = addOutput(tanh(x));
  lifetimes_[output] = Lifetime::Stays;
  EXPECT_THAT(saved({output}, {x}), ElementsAre(output));
}

TEST_F(Autodiff, AnInputThatChangesIsCopied) {
  TensorView* x = makeContiguousTensor(1);
  lifetimes_[x] = Lifetime::Changes;
  EXPECT_THAT(saved({mul(x, x)}, {x}), IsEmpty());
  EXPECT_THAT(stored_, ElementsAre(x));
}

TEST_F(Autodiff, AChainOfNormalisationsIsNotRecomputedFromItsStart) {
  constexpr int kSteps = 2000;
  TensorView* x = makeConcreteTensor({512, 512});
  TensorView* h = x;
  for (int k = 0; k < kSteps; ++k) {
    h = sub(h, logSumExp(h, {k % 2}, true));
  }
  plan({h}, {x});
  const auto whole = std::count_if(stored_.begin(), stored_.end(), [&](auto* t) { return t->sizes() == x->sizes(); });
  EXPECT_GE(whole, kSteps / 8);
  EXPECT_LE(whole, kSteps / 2);
}

TEST_F(Autodiff, OutputsGetANodeForEachSetOfSources) {
  TensorView* x = makeConcreteTensor({8});
  TensorView* weight = makeConcreteTensor({8});
  TensorView* shared = exp(x);
  const std::vector<NodePlan> nodes = plan({sin(shared), mul(x, weight), cos(shared), tanh(x)}, {x, weight});
  ASSERT_THAT(nodes, SizeIs(2));
  EXPECT_THAT(nodes[0].sources, ElementsAre(x));
  EXPECT_THAT(nodes[0].seeded, SizeIs(3));
  EXPECT_EQ(nodes[0].branch_count, 2);
  EXPECT_THAT(nodes[1].sources, ElementsAre(x, weight));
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
  EXPECT_THAT(saved({h}, {x}), ElementsAre(x));
}

}  // namespace
}  // namespace tsfuser
