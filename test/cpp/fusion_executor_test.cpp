#include "kernel_cache/fusion_executor.h"

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include "fuser/error.h"
#include "fuser/ops/arithmetic.h"
#include "fuser/ops/indexing.h"
#include "fuser/ops/inputs.h"
#include "fuser/ops/views.h"
#include "test/cpp/support/watched_device.h"

namespace tsfuser {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// matrix * row + number, with a row to each block and a column to each thread.
class Executor : public testing::Test {
 protected:
  Executor() {
    const FusionGuard guard(&fusion_);
    TensorView* matrix = makeContiguousTensor(2);
    TensorView* row = makeConcreteTensor({1, -1});
    TensorView* number = makeScalar();
    for (TensorView* input : {matrix, row, number}) {
      fusion_.addInput(input);
    }
    product_ = mul(matrix, row);
    output_ = add(product_, number);
    fusion_.addOutput(output_);
  }

  void schedule() {
    product_->computeAt(output_, 2);
    output_->axis(0)->parallelize(ParallelType::BIDx);
    output_->axis(1)->parallelize(ParallelType::TIDx);
  }

  static auto refusal(const std::string& text) { return ThrowsMessage<UserError>(HasSubstr(text)); }

  Fusion fusion_;
  TensorView* product_ = nullptr;
  TensorView* output_ = nullptr;
  const at::Tensor matrix_ = at::randn({5, 6});
  const at::Tensor row_ = at::randn({1, 6});
};

TEST_F(Executor, OneKernelServesEverySizeWithInferredDimensions) {
  schedule();
  WatchedDevice device;
  ExecutorOptions options;
  options.device = &device;
  FusionExecutor executor(fusion_, options);
  for (const int64_t rows : {3, 9, 40}) {
    const at::Tensor matrix = at::randn({rows, rows + 2});
    const at::Tensor row = at::randn({1, rows + 2});
    EXPECT_TRUE(at::allclose(executor.run({matrix, row, 2})[0], matrix * row + 2, 1e-5, 1e-6));
    ASSERT_EQ(executor.kernels().size(), 1);
    EXPECT_EQ(executor.kernels()[0].shape.grid[0], rows);
    EXPECT_EQ(executor.kernels()[0].shape.block[0], rows + 2);
  }
  EXPECT_EQ(device.kernel_requests, 1);
}

TEST_F(Executor, ADeclaredAxisMayHaveOneElementOrNone) {
  schedule();
  FusionExecutor executor(fusion_);
  for (const int64_t rows : {1, 0}) {
    const at::Tensor matrix = at::randn({rows, 6});
    EXPECT_TRUE(at::allclose(executor.run({matrix, row_, 2.0})[0], matrix * row_ + 2, 1e-5, 1e-6));
  }
}

TEST_F(Executor, LaunchDimensionsMayBeGiven) {
  schedule();
  ExecutorOptions options;
  options.launch = {{ParallelType::TIDx, 32}};
  FusionExecutor executor(fusion_, options);
  EXPECT_TRUE(at::allclose(executor.run({matrix_, row_, 2.0})[0], matrix_ * row_ + 2, 1e-5, 1e-6));
  EXPECT_EQ(executor.kernels()[0].shape.block[0], 32);
}

TEST_F(Executor, ASuppliedOutputIsFilledWhateverItsStrides) {
  FusionExecutor executor(fusion_, {Scheduling::Automatic});
  const at::Tensor wide = at::zeros({6, 10});
  const at::Tensor supplied = wide.slice(1, 0, 10, 2).t();
  EXPECT_TRUE(executor.run({matrix_, row_, at::scalar_tensor(2.0)}, {supplied})[0].is_same(supplied));
  EXPECT_TRUE(at::allclose(supplied, matrix_ * row_ + 2, 1e-5, 1e-6));
  EXPECT_EQ(wide.slice(1, 1, 10, 2).count_nonzero().item<int64_t>(), 0);
}

TEST_F(Executor, AnInputOrARepeatedOutputIsReturnedAsACopy) {
  fusion_.addOutput(output_);
  fusion_.addOutput(fusion_.inputs()[0]);
  const std::vector<at::Tensor> outputs = FusionExecutor(fusion_, {Scheduling::Automatic}).run({matrix_, row_, 2.0});
  EXPECT_TRUE(at::equal(outputs[0], outputs[1]) && !outputs[0].is_alias_of(outputs[1]));
  EXPECT_TRUE(at::equal(outputs[2], matrix_) && !outputs[2].is_alias_of(matrix_));
}

TEST_F(Executor, AWriteChangesItsInput) {
  const FusionGuard guard(&fusion_);
  fusion_.addOutput(write(fusion_.inputs()[0], output_, identityView(output_->sizes()).map));
  const at::Tensor expected = matrix_ * row_ + 2;
  EXPECT_TRUE(FusionExecutor(fusion_, {Scheduling::Automatic}).run({matrix_, row_, 2.0})[1].is_same(matrix_));
  EXPECT_TRUE(at::allclose(matrix_, expected, 1e-5, 1e-6));
}

TEST_F(Executor, InputsMustMeetWhatASliceAssumed) {
  const FusionGuard guard(&fusion_);
  fusion_.addOutput(neg(slice(fusion_.inputs()[0], 0, 0, 4)));
  fusion_.addOutput(neg(slice(fusion_.inputs()[0], 0, 0, 2000)));
  FusionExecutor executor(fusion_, {Scheduling::Automatic});
  const auto run = [&](int64_t rows) { return executor.run({at::ones({rows, 6}), row_, 2.0}); };
  EXPECT_THAT(run(50)[1].sizes(), testing::ElementsAre(4, 6));
  EXPECT_THAT([&] { run(3); }, refusal("n0 is 3"));
  EXPECT_THAT([&] { run(2001); }, refusal("n0 is 2001"));
}

TEST_F(Executor, AViewOfADeclaredAxisMayHaveOneElementOrNone) {
  const FusionGuard guard(&fusion_);
  TensorView* matrix = fusion_.inputs()[0];
  fusion_.addOutput(neg(reshape(slice(matrix, 0, 1, matrix->sizes()[0]), {-1})));
  FusionExecutor executor(fusion_, {Scheduling::Automatic});
  for (const int64_t rows : {3, 2, 1}) {
    const at::Tensor column = at::randn({rows, 1});
    EXPECT_TRUE(at::equal(executor.run({column, at::ones({1, 1}), 2.0})[1], -column.slice(0, 1).flatten())) << rows;
  }
}

TEST(Take, ANegativeIndexCountsFromTheEndOfAnAxisThatItsTypeCannotMeasure) {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* table = makeConcreteTensor({300});
  TensorView* index = makeConcreteTensor({2}, DataType::Int8);
  fusion.addInput(table);
  fusion.addInput(index);
  fusion.addOutput(take(table, {index}));
  FusionExecutor executor(fusion, {Scheduling::Automatic});
  const at::Tensor taken = executor.run({at::arange(300, at::kFloat), at::tensor({-1, 5}, at::kChar)})[0];
  EXPECT_TRUE(at::equal(taken, at::tensor({299.0F, 5.0F})));
}

TEST_F(Executor, WrongInputsAreNamed) {
  FusionExecutor executor(fusion_, {Scheduling::Automatic});
  const auto run = [&](const std::vector<c10::IValue>& inputs, const std::vector<at::Tensor>& outputs = {}) {
    return [&executor, inputs, outputs] { executor.run(inputs, outputs); };
  };
  EXPECT_THAT(run({matrix_, row_}), refusal("has 3 inputs, but was given 2"));
  EXPECT_THAT(run({matrix_, 1.0, 2.0}), refusal("input 1 (t1) must be a tensor"));
  EXPECT_THAT(run({matrix_, row_, row_}), refusal("input 2 (t2) must be a number"));
  EXPECT_THAT(run({matrix_, row_[0], 2.0}), refusal("input 1 (t1) has rank 1, not 2"));
  EXPECT_THAT(run({matrix_.to(at::kDouble), row_, 2.0}), refusal("input 0 (t0) has dtype Double, not Float"));
  EXPECT_THAT(run({matrix_, matrix_, 2.0}), refusal("axis 0 of input 1 (t1) has size 5, not 1"));
  EXPECT_THAT(run({matrix_, at::randn({1, 7}), 2.0}), refusal("has size 7"));
  EXPECT_THAT(run({at::randn({6, 5}).t(), row_, 2.0}), refusal("axis 1 of input 0 (t0) was declared contiguous"));
  EXPECT_THAT(run({matrix_, row_, 2.0}, {at::empty({6, 5})}), refusal("has sizes [6, 5], not [5, 6]"));
  EXPECT_THAT(run({matrix_, row_, 2.0}, {matrix_}), refusal("overlaps"));
  EXPECT_TRUE(at::allclose(executor.run({matrix_, row_, 2.0})[0], matrix_ * row_ + 2, 1e-5, 1e-6));
}

}  // namespace
}  // namespace tsfuser
