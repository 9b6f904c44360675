// What the scheduling primitives do to the IR and to the source, and what they refuse.

#include <gmock/gmock.h>

#include "fuser/compile.h"
#include "fuser/error.h"
#include "fuser/ir/printer.h"
#include "fuser/ops/inputs.h"
#include "fuser/ops/reductions.h"
#include "test/building.h"

namespace tsfuser {
namespace {

using testing::HasSubstr;
using testing::Not;
using P = ParallelType;

class Scheduling : public testing::Test, protected Building {
 protected:
  std::string source() const { return printKernel(fusion_); }

  static auto refusal(int axis, const TensorView* tensor) {
    return testing::ThrowsMessage<UserError>(HasSubstr(fmt::format("axis {} of {}", axis, tensor->name())));
  }
};

TEST_F(Scheduling, AnOpOverTwoFusionsIsRefusedAndLeavesNoUse) {
  TensorView* ours = input(makeSymbolicTensor(1));
  Fusion other;
  const FusionGuard guard(&other);
  EXPECT_THROW(add(ours, makeSymbolicTensor(1)), UserError);
  EXPECT_THAT(ours->uses(), testing::IsEmpty());
}

TEST_F(Scheduling, AnInlinedBroadcastHasOneElement) {
  TensorView* t0 = input(makeSymbolicTensor(1));
  TensorView* t1 = input(makeSymbolicTensor(2));
  TensorView* t2 = broadcast(t0, {false, true});
  t2->computeAt(output(add(t2, t1)), 1);
  EXPECT_THAT(source(), HasSubstr("float t2 = t0["));
  EXPECT_THAT(source(), Not(HasSubstr("t2[")));
}

TEST_F(Scheduling, ComputeAtKeepsBroadcastAxesAndMovesNothingElse) {
  TensorView* before = exp(input(makeConcreteTensor({6})));
  TensorView* first = broadcast(before, {false, true});
  TensorView* second = neg(first);
  TensorView* other = sin(input(makeConcreteTensor({6, 5})));
  TensorView* last = output(add(second, other));
  last->merge(0)->split(0, 4);
  first->computeAt(last, 1);
  for (const TensorView* tensor : {first, second}) {
    EXPECT_EQ(tensor->computeAtPosition(), 1);
    EXPECT_EQ(tensor->nDims(), 2);
    EXPECT_TRUE(tensor->logical()[1]->isBroadcast());
  }
  EXPECT_EQ(before->computeAtPosition(), 0);
  EXPECT_EQ(other->computeAtPosition(), 0);
  EXPECT_EQ(other->loop(), other->root());
}

TEST_F(Scheduling, AContiguousMergeInOrderNeedsNoDivision) {
  TensorView* t2 = output(add(input(makeContiguousTensor(3)), input(makeContiguousTensor(3))));
  t2->merge(0)->merge(0)->split(0, 128);
  t2->axis(0)->parallelize(P::BIDx);
  t2->axis(1)->parallelize(P::TIDx);
  EXPECT_THAT(source(), Not(testing::ContainsRegex("divide| / | % ")));
}

TEST_F(Scheduling, AMergeOutOfOrderDivides) {
  output(exp(input(makeContiguousTensor(2))))->merge(1, 0);
  EXPECT_THAT(source(), HasSubstr("divide"));
}

TEST_F(Scheduling, ThePrinterShowsLoopsAndPositions) {
  TensorView* t1 = exp(input(makeConcreteTensor({6, 8})));
  TensorView* t2 = output(reduce(Op::Add, {1}, t1));
  t2->split(1, 4)->axis(0)->parallelize(P::BIDx);
  t1->computeAt(t2, 2);
  EXPECT_THAT(toString(fusion_), HasSubstr("t1 float[i{6}, i{2}, i{4}] at 2 = exp(t0)"));
  EXPECT_THAT(toString(fusion_), HasSubstr("t2 float[i{6}:BIDx, r{2}, r{4}] = reduce(add, "));
}

TEST_F(Scheduling, ABroadcastPassesThroughRFactor) {
  TensorView* total = output(reduce(Op::Add, {2}, input(makeConcreteTensor({3, 1, 20}))));
  total->merge(1)->split(1, 8);
  const TensorView* partial = total->rFactor({1});
  EXPECT_EQ(partial->sizes(), (Indices{3, 1, 8}));
  EXPECT_TRUE(partial->axes()[1]->isBroadcast());
  EXPECT_EQ(total->sizes(), (Indices{3, 1}));
}

TEST_F(Scheduling, TheContiguityOfABroadcastIsAnInternalError) {
  const TensorView* t0 = makeTensor({4, 1}, {true, std::nullopt});
  EXPECT_TRUE(t0->isContiguous(0));
  EXPECT_THROW(t0->isContiguous(1), InternalError);
}

TEST_F(Scheduling, IllegalTransformsNameTheTensorAndTheAxis) {
  TensorView* t1 = exp(input(makeSymbolicTensor(2)));
  TensorView* t2 = output(reduce(Op::Add, {1}, t1));
  EXPECT_THAT([&] { t2->merge(0); }, refusal(0, t2));
  EXPECT_THAT([&] { t2->split(1, 0); }, refusal(1, t2));
  EXPECT_THAT([&] { t2->rFactor({0}); }, refusal(0, t2));
  EXPECT_THAT([&] { t2->rFactor({1}); }, refusal(1, t2));
  EXPECT_THAT([&] { t2->inlineAt(2); }, refusal(1, t2));
  t1->computeAt(t2, 1);
  EXPECT_THAT([&] { t1->split(0, 2); }, refusal(0, t1));
  EXPECT_THAT([&] { t2->reorder({{0, 1}}); }, refusal(0, t2));
}

TEST_F(Scheduling, ARefusedComputeAtChangesNothing) {
  TensorView* t1 = exp(input(makeConcreteTensor({4, 6})));
  TensorView* t2 = neg(t1);
  TensorView* t3 = output(sin(t2));
  TensorView* t4 = output(cos(t1));
  t4->reorder({{0, 1}});
  t1->computeAt(t4, 1);
  t3->split(0, 2);
  const std::string before = toString(fusion_);
  EXPECT_THAT([&] { t1->computeAt(t3, 2); }, refusal(0, t2));
  EXPECT_EQ(toString(fusion_), before);
}

TEST_F(Scheduling, ARegisterOfAnotherThreadIsRefused) {
  TensorView* t1 = exp(input(makeConcreteTensor({8, 8})));
  TensorView* t2 = output(neg(t1));
  t1->axis(0)->parallelize(P::TIDx);
  t2->axis(1)->parallelize(P::TIDx);
  EXPECT_THAT([&] { source(); }, refusal(0, t1));
  t1->setMemoryType(MemoryType::Shared);
  EXPECT_THAT(source(), HasSubstr("__syncthreads()"));
}

TEST_F(Scheduling, ABufferOfUnknownSizeIsRefused) {
  TensorView* t1 = exp(input(makeSymbolicTensor(2)));
  t1->computeAt(output(neg(t1)), 1);
  EXPECT_THAT([&] { source(); }, refusal(1, t1));
}

TEST_F(Scheduling, OneDimensionBoundTwiceIsRefused) {
  TensorView* t1 = output(exp(input(makeSymbolicTensor(2))));
  t1->axis(0)->parallelize(P::TIDx);
  t1->axis(1)->parallelize(P::TIDx);
  EXPECT_THAT([&] { source(); }, refusal(1, t1));
}

TEST_F(Scheduling, AResultThatEveryBlockOfAGridNeedsIsRefused) {
  TensorView* t0 = input(makeConcreteTensor({100}));
  TensorView* total = reduce(Op::Add, {0}, t0);
  TensorView* share = output(div(t0, total));
  total->axis(0)->parallelize(P::BIDx);
  share->axis(0)->parallelize(P::BIDx);
  EXPECT_THAT([&] { source(); }, refusal(0, share));
}

}  // namespace
}  // namespace tsfuser
