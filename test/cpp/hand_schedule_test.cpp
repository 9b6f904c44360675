#include "fuser/ops/normalisations.h"
#include "test/cpp/support/scheduled.h"

namespace tsfuser {
namespace {

using testing::HasSubstr;
using testing::Not;
using P = ParallelType;

class HandSchedule : public ScheduledTest {
 protected:
  std::string expect(const std::vector<c10::IValue>& inputs, const std::vector<at::Tensor>& expected,
                     std::map<P, int64_t> launch = {}) const {
    return expectResults(fusion_, inputs, expected, std::move(launch));
  }

  static TensorView* bind(TensorView* tensor, const std::map<int, P>& types) {
    for (const auto& [axis, type] : types) {
      tensor->axis(axis)->parallelize(type);
    }
    return tensor;
  }
};

TEST_P(HandSchedule, AnInlinedBroadcastIsReadAtIndexZero) {
  TensorView* t0 = input(makeSymbolicTensor(1));
  TensorView* t1 = input(makeSymbolicTensor(2));
  TensorView* t2 = broadcast(t0, {false, true});
  t2->computeAt(output(add(t2, t1)), 1);
  const at::Tensor a = normal({5});
  const at::Tensor b = normal({5, 7});
  EXPECT_THAT(expect({a, b}, {a.unsqueeze(1) + b}), Not(HasSubstr("t2[")));
}

TEST_P(HandSchedule, AColumnSumIsPredicatedOnTheOutputsOwnExtent) {
  TensorView* t1 = output(reductionOp(Op::Add, {0}, 0.0, input(makeSymbolicTensor(2))));
  bind(t1->split(1, 2), {{1, P::BIDx}, {2, P::TIDx}});
  for (const int64_t columns : {6, 7}) {
    const at::Tensor a = normal({16, columns});
    expect({a}, {a.sum(0)});
  }
}

TEST_P(HandSchedule, ABroadcastAxisMergesSplitsAndUnrolls) {
  TensorView* t0 = input(makeSymbolicTensor(1));
  TensorView* t1 = input(makeSymbolicTensor(2));
  TensorView* t2 = input(makeSymbolicTensor(3));
  TensorView* plane = mul(neg(broadcast(exp(t0), {false, true})), t1);
  TensorView* result = output(add(broadcast(plane, {true, false, false}), t2));
  result->merge(0)->merge(0)->split(0, 32)->split(0, 4);
  t0->computeAt(result, 1);
  bind(result, {{0, P::BIDx}, {1, P::Unroll}, {2, P::TIDx}});
  const at::Tensor a = normal({7});
  const at::Tensor b = normal({7, 9});
  const at::Tensor c = normal({5, 7, 9});
  expect({a, b, c}, {-a.exp().unsqueeze(1) * b + c});
}

TEST_P(HandSchedule, ABroadcastComesBeforeAReduction) {
  TensorView* t0 = input(makeSymbolicTensor(1));
  TensorView* total = output(reduce(Op::Add, {1}, mul(broadcast(t0, {false, true}), input(makeSymbolicTensor(2)))));
  bind(total->split(1, 32), {{0, P::BIDx}, {2, P::TIDx}});
  t0->computeAt(total, -1);
  const at::Tensor a = normal({3});
  const at::Tensor b = normal({3, 77});
  expect({a, b}, {(a.unsqueeze(1) * b).sum(1)});
}

TEST_P(HandSchedule, EveryThreadHasAReducedValueAfterItsBroadcast) {
  TensorView* t0 = input(makeSymbolicTensor(2));
  TensorView* total = reduce(Op::Add, {1}, t0);
  TensorView* result = output(sub(t0, broadcast(total, {false, true})));
  total->computeAt(result, 1);
  bind(result, {{0, P::BIDx}, {1, P::TIDx}});
  bind(total, {{1, P::TIDx}});
  for (const int64_t width : {7, 64, 100}) {
    const at::Tensor a = normal({3, width});
    expect({a}, {a - a.sum(1, true)});
  }
}

TEST_P(HandSchedule, SoftmaxWithRFactorAtAWidthThatTheBlockDoesNotDivide) {
  TensorView* x = input(makeContiguousTensor(2));
  TensorView* largest = reduce(Op::Max, {1}, x);
  TensorView* power = exp(sub(x, broadcast(largest, {false, true})));
  TensorView* total = reduce(Op::Add, {1}, power);
  TensorView* y = output(div(power, broadcast(total, {false, true})));
  propagateSchedule(bind(y->split(1, 64), {{0, P::BIDx}, {2, P::TIDx}}));
  largest->rFactor({1});
  total->rFactor({1});
  x->computeAt(y, -1);
  const at::Tensor a = normal({5, 201});
  expect({a}, {at::softmax(a, 1)});
}

TEST_P(HandSchedule, ANormalisationOverAClusterOfBlocks) {
  TensorView* x = input(makeConcreteTensor({-1, 150}));
  TensorView* y = output(layerNorm(x, 1, nullptr, nullptr, 1e-5).output);
  propagateSchedule(bind(y->split(1, 4, false)->split(2, 32), {{0, P::BIDx}, {1, P::BIDy}, {3, P::TIDx}}));
  x->computeAt(y, 1);
  const at::Tensor a = normal({3, 150});
  if (device_->properties().max_cluster_size == 1) {
    EXPECT_THAT([&] { expect({a}, {}); }, testing::ThrowsMessage<std::invalid_argument>(HasSubstr("axis 1 of t")));
  } else {
    EXPECT_THAT(expect({a}, {at::layer_norm(a, {150})}), HasSubstr("receive("));
  }
}

TEST_P(HandSchedule, ATiledGemmAtSizesThatTheTilesDoNotDivide) {
  TensorView* a = broadcast(input(makeContiguousTensor(2)), {false, false, true});
  TensorView* b = broadcast(input(makeContiguousTensor(2)), {true, false, false});
  TensorView* products = mul(a, b);
  TensorView* c = output(reduce(Op::Add, {1}, products));
  // [M tiles, N tiles, K tiles, M, N, K]
  c->split(2, 8)->split(1, 4)->split(0, 8)->reorder({{4, 1}, {1, 3}, {5, 4}, {3, 5}});
  TensorView* partial = c->rFactor({2});
  products->computeAt(partial, -1);
  for (TensorView* tile : {a, b}) {
    tile->computeAt(products, 3)->setMemoryType(MemoryType::Shared);
    bind(tile->merge(3)->merge(3)->split(3, 8), {{3, P::TIDy}, {4, P::TIDx}});
  }
  partial->computeAt(c, 2);
  bind(partial, {{3, P::TIDy}, {4, P::TIDx}, {5, P::Unroll}});
  bind(c, {{0, P::BIDy}, {1, P::BIDx}, {2, P::TIDy}, {3, P::TIDx}});
  const at::Tensor left = normal({19, 10});
  const at::Tensor right = normal({10, 13});
  EXPECT_THAT(expect({left, right}, {(left.unsqueeze(2) * right).sum(1)}), HasSubstr("__syncthreads"));
}

TEST_P(HandSchedule, OnlyContiguousMergesInOrderAreIndexedDirectly) {
  TensorView* t2 = output(add(input(makeSymbolicTensor(2)), input(makeSymbolicTensor(2))));
  bind(t2->merge(0)->split(0, 16), {{0, P::BIDx}, {1, P::TIDx}});
  const at::Tensor a = normal({5, 7});
  EXPECT_THAT(expect({a, a}, {a + a}), Not(HasSubstr("divide")));
  for (const at::Tensor& b : {normal({7, 5}).t(), normal({5, 9}).narrow(1, 0, 7), normal({5, 1}).expand({5, 7})}) {
    EXPECT_THAT(expect({a, b}, {a + b}), HasSubstr("divide"));
  }
}

TEST_P(HandSchedule, AMergeOutOfOrderGivesTheSameResult) {
  output(exp(input(makeContiguousTensor(3))))->merge(2, 0)->merge(1, 0)->split(0, 4);
  const at::Tensor a = normal({3, 4, 5});
  expect({a}, {a.exp()});
}

TEST_P(HandSchedule, AGridReductionAppliesItsInitialValueOnceAndRepeatsItsBits) {
  TensorView* total = reductionOp(Op::Add, {0}, 100.0, input(makeContiguousTensor(1)));
  output(mul(total, 2.0));
  bind(total->split(0, 48)->split(0, 3), {{0, P::BIDx}, {2, P::TIDx}});
  const at::Tensor a = normal({5000});
  EXPECT_THAT(expect({a}, {(a.sum() + 100) * 2}), HasSubstr("arrivesLast"));
  ExecutorOptions chosen;
  chosen.device = device_;
  FusionExecutor executor(fusion_, chosen);
  EXPECT_TRUE(executor.run({a})[0].equal(executor.run({a})[0]));
}

TEST_P(HandSchedule, CachesMoveVectorsAndLeaveTheTailToSingleElements) {
  TensorView* x = input(makeContiguousTensor(1));
  TensorView* y = output(exp(x));
  TensorView* loaded = x->cacheAfter();
  y->cacheBefore();
  propagateSchedule(bind(y->split(0, 4)->split(0, 32), {{0, P::BIDx}, {1, P::TIDx}, {2, P::Vectorize}}));
  loaded->computeAt(y, 2);
  const at::Tensor a = normal({1003});
  EXPECT_THAT(expect({a}, {a.exp()}), testing::AllOf(HasSubstr("loadVector<4>"), HasSubstr("storeVector<4>")));
  const at::Tensor misaligned = a.narrow(0, 1, 1000);
  EXPECT_THAT(expect({misaligned}, {misaligned.exp()}), Not(HasSubstr("loadVector")));
}

TEST_P(HandSchedule, ALargerBlockThanNeededChangesNothing) {
  bind(output(reduce(Op::Add, {1}, input(makeSymbolicTensor(2)))), {{0, P::BIDx}, {1, P::TIDx}});
  const at::Tensor a = normal({3, 20});
  expect({a}, {a.sum(1)}, {{P::TIDx, 64}, {P::TIDy, 2}, {P::BIDx, 5}});
}

TSFUSER_ON_EACH_DEVICE(HandSchedule);

}  // namespace
}  // namespace tsfuser
