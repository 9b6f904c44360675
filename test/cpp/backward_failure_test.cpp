// What becomes of a backward pass when the device fails it. test/python/test_backward_fallback.py checks more values.

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include "fuser/ops/arithmetic.h"
#include "jit_pass/autograd/differentiable_program.h"
#include "kernel_cache/options.h"
#include "kernel_cache/stats.h"
#include "test/cpp/support/warnings.h"
#include "test/cpp/support/watched_device.h"

namespace tsfuser {
namespace {

class BackwardFailure : public testing::Test {
 protected:
  void SetUp() override { setStrict(false); }
  void TearDown() override { reloadOptions(); }

  static void setStrict(bool is_strict) {
    Options changed = options();
    changed.strict = is_strict;
    setOptions(changed);
  }

  // The sum of sin(x), as an autograd node.
  at::Tensor total() {
    const auto build = [](Definition& definition) {
      TensorView* value = sin(definition.tensor(0));
      definition.returnTensor(definition.materialize(value, denseStrides(value->sizes())));
    };
    Program::Options settings;
    settings.device = &device_;
    DifferentiableProgram program(build, {{Lifetime::Stays}, {Lifetime::Changes}, {}}, settings);
    c10::SmallVector<c10::IValue, 1> results;
    EXPECT_EQ(program.run({x_}, results), Outcome::Done);
    return results[0].toTensor().sum();
  }

  WatchedDevice device_;
  at::Tensor x_ = at::randn({20}).requires_grad_();
};

TEST_F(BackwardFailure, AFailedLaunchWarnsOnceAndFallsBack) {
  const at::Tensor loss = total();
  device_.before_launch = [] { throw std::runtime_error("too many resources"); };
  const int64_t fallbacks = counters().fallbacks;
  RecordedWarnings warnings;
  loss.backward({}, /*retain_graph=*/true);
  loss.backward();
  EXPECT_TRUE(x_.grad().allclose(2 * x_.cos()));
  EXPECT_EQ(counters().fallbacks, fallbacks + 2);
  EXPECT_THAT(warnings.messages(), testing::ElementsAre(testing::HasSubstr("too many resources")));
}

TEST_F(BackwardFailure, AFailedLaunchRaisesIfStrict) {
  const at::Tensor loss = total();
  device_.before_launch = [] { throw std::runtime_error("too many resources"); };
  setStrict(true);
  EXPECT_THROW(loss.backward(), std::runtime_error);
}

TEST_F(BackwardFailure, RunningOutOfMemoryIsPyTorchsError) {
  const at::Tensor loss = total();
  device_.before_allocate = [] { TORCH_CHECK_WITH(OutOfMemoryError, false, "out of memory"); };
  EXPECT_THROW(loss.backward(), c10::OutOfMemoryError);
}

}  // namespace
}  // namespace tsfuser
