#include "kernel_cache/program.h"

#include <ATen/ATen.h>
#include <gmock/gmock.h>
#include <malloc.h>

#include <future>

#include "fuser/error.h"
#include "fuser/ops/arithmetic.h"
#include "fuser/ops/views.h"
#include "kernel_cache/options.h"
#include "test/cpp/support/warnings.h"
#include "test/cpp/support/watched_device.h"

namespace {

thread_local int64_t heap_allocations = 0;

}  // namespace

void* operator new(size_t bytes) {
  ++heap_allocations;
  return std::malloc(bytes);
}

// A sanitizer brings its own, which the operators below could not free.
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return operator new(bytes);
}

void operator delete(void* memory) noexcept {
  std::free(memory);
}

void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace tsfuser {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Results = c10::SmallVector<c10::IValue, 4>;

void giveBack(Definition& definition, TensorView* value) {
  definition.returnTensor(definition.materialize(value, denseStrides(value->sizes())));
}

// x * y + number
void multiplyAdd(Definition& definition) {
  const Term product = mul(definition.tensor(0), definition.tensor(1));
  giveBack(definition, product + definition.scalar(definition.hostArgument(2), DataType::Float));
}

class ProgramTest : public testing::Test {
 protected:
  void TearDown() override { reloadOptions(); }

  Program& define(const BuildFunction& build) {
    Program::Options settings;
    settings.device = &device_;
    const auto counted = [this, build](Definition& definition) {
      ++builds_;
      build(definition);
    };
    return program_.emplace(counted, settings);
  }

  Outcome attempt(const std::vector<c10::IValue>& arguments) {
    results_.clear();
    return program_->run(arguments, results_);
  }

  at::Tensor call(const std::vector<c10::IValue>& arguments) {
    EXPECT_EQ(attempt(arguments), Outcome::Done) << lastRefusal();
    return results_.empty() || !results_[0].isTensor() ? at::Tensor() : results_[0].toTensor();
  }

  // Has each build note the sizes of its tensors: "3" for a constant, and a name for a symbol.
  void watchSizes() {
    define([this](Definition& definition) {
      sizes_.clear();
      for (size_t k = 0; k < definition.arguments().size(); ++k) {
        for (const Index& size : definition.tensor(k)->sizes()) {
          sizes_.push_back(toString(size));
        }
      }
    });
  }

  static void setStrict(bool strict) {
    Options changed = options();
    changed.strict = strict;
    setOptions(changed);
  }

  WatchedDevice device_;
  std::optional<Program> program_;
  Results results_;
  std::atomic<int> builds_{0};
  std::vector<std::string> sizes_;
};

TEST_F(ProgramTest, OnlyTheOutermostExtentIsASymbolUntilAnotherChanges) {
  watchSizes();
  call({at::empty({100, 64, 3}), at::empty({100, 1, 3}), at::empty({64})});
  EXPECT_THAT(sizes_, ElementsAre("n0", "64", "3", "n0", "1", "3", "64"));
  call({at::empty({70, 64, 3}), at::empty({70, 1, 3}), at::empty({64})});
  EXPECT_EQ(builds_, 1);
  call({at::empty({70, 48, 3}), at::empty({70, 1, 3}), at::empty({48})});
  EXPECT_THAT(sizes_, ElementsAre("n0", "n1", "3", "n0", "1", "3", "n1"));
}

TEST_F(ProgramTest, SizesThatWereEqualByChancePart) {
  watchSizes();
  call({at::empty({40}), at::empty({40})});
  EXPECT_THAT(sizes_, ElementsAre("n0", "n0"));
  call({at::empty({40}), at::empty({50})});
  EXPECT_THAT(sizes_, ElementsAre("n0", "n1"));
  call({at::empty({60}), at::empty({70})});
  EXPECT_EQ(builds_, 2);
}

TEST_F(ProgramTest, AShortTableBesideALongListAndTheWidthOfARowAreConstants) {
  watchSizes();
  call({at::empty({500, 3}), at::empty({8}), at::empty({1, 1, 256})});
  EXPECT_THAT(sizes_, ElementsAre("n0", "3", "8", "1", "1", "256"));
}

TEST_F(ProgramTest, DenseStridesAreProductsInMemoryOrderAndOthersAreSymbols) {
  Layout layout;
  std::vector<std::string> strides;
  define([&](Definition& definition) {
    layout = definition.tensor(0)->layout();
    strides.clear();
    for (const Index& stride : layout.strides) {
      strides.push_back(toString(stride));
    }
  });
  call({at::empty({20, 5, 6, 7}).contiguous(at::MemoryFormat::ChannelsLast)});
  EXPECT_THAT(strides, ElementsAre("210", "1", "35", "5"));
  call({at::empty({20, 1, 9}).narrow(2, 1, 6).expand({20, 4, 6})});
  EXPECT_THAT(strides, ElementsAre("n1", "0", "1"));
  EXPECT_THAT(layout.contiguity, ElementsAre(false, std::nullopt, true));
  EXPECT_EQ(layout.alignment, 4);
}

TEST_F(ProgramTest, NumbersAndTheStrideOfABroadcastAxisNeedNoBuild) {
  define(multiplyAdd);
  const at::Tensor x = at::randn({4, 6});
  for (const int64_t stride : {1, 6, 999}) {
    const at::Tensor row = at::randn({6}).as_strided({1, 6}, {stride, 1});
    EXPECT_TRUE(at::allclose(call({x, row, 0.5 * stride}), x * row + 0.5 * stride));
  }
  EXPECT_EQ(builds_, 1);
}

TEST_F(ProgramTest, AnIntThatDecidesAShapeGetsAPlanForEachValue) {
  define([](Definition& definition) {
    TensorView* x = definition.tensor(0);
    giveBack(definition, neg(slice(x, 0, definition.integer(definition.hostArgument(1)), x->sizes()[0])));
  });
  const at::Tensor x = at::randn({100, 4});
  for (int round = 0; round < 2; ++round) {
    for (int64_t start = 10; start < 40; ++start) {
      EXPECT_TRUE(at::equal(call({x, start}), -x.slice(0, start)));
    }
  }
  EXPECT_LE(builds_, 2);
}

TEST_F(ProgramTest, APinnedResultOfAHostFunctionChoosesTheVariant) {
  define([](Definition& definition) {
    const auto is_negative = [](std::vector<c10::IValue>& stack) {
      TORCH_CHECK(stack[0].toDouble() != 0, "zero has no sign");
      stack[0] = stack[0].toDouble() < 0;
    };
    const bool negative = definition.pin(definition.hostCall(is_negative, {definition.hostArgument(0)})).toBool();
    definition.returnHost(definition.hostConstant(negative ? -1 : 1));
  });
  EXPECT_EQ(attempt({0.0}), Outcome::Refused);
  for (const double number : {2.0, -3.0, 4.0, -5.0}) {
    call({number});
    EXPECT_EQ(results_[0].toInt(), number < 0 ? -1 : 1);
  }
  EXPECT_EQ(builds_, 3);
  EXPECT_EQ(attempt({0.0}), Outcome::Refused);
  EXPECT_THAT(lastRefusal(), HasSubstr("zero has no sign"));
}

TEST_F(ProgramTest, APinnedValueThatNeverSettlesIsRefusedWithOneWarning) {
  define([](Definition& definition) { definition.pin(definition.hostArgument(0)); });
  const RecordedWarnings warnings;
  int done = 0;
  for (int k = 0; k < 200; ++k) {
    done += attempt({0.5 * k}) == Outcome::Done ? 1 : 0;
  }
  EXPECT_EQ(done, 64);
  EXPECT_EQ(attempt({1.0}), Outcome::Done);
  EXPECT_THAT(warnings.messages(), ElementsAre(HasSubstr("64 variants")));
}

TEST_F(ProgramTest, ARefusalIsRememberedForItsGuardsAlone) {
  define([](Definition& definition) {
    TSFUSER_SUPPORT(holds(equal(definition.tensor(0)->sizes()[0] % 2, 0)), "the length is odd");
  });
  for (int64_t length = 21; length < 31; ++length) {
    EXPECT_EQ(attempt({at::empty({length})}), length % 2 == 0 ? Outcome::Done : Outcome::Refused);
  }
  EXPECT_EQ(builds_, 2);
  EXPECT_EQ(lastRefusal(), "the length is odd");
}

TEST_F(ProgramTest, TensorsThatKernelsCannotAddressAreRefused) {
  define(multiplyAdd);
  const at::Tensor x = at::randn({4, 4});
  for (const at::Tensor& odd :
       {x.to_sparse(), x.to(at::kComplexFloat), at::_neg_view(x), x.to(at::kMeta), x.clone().requires_grad_()}) {
    EXPECT_EQ(attempt({x, odd, 1.0}), Outcome::Refused) << odd.toString();
  }
}

TEST_F(ProgramTest, AWriteThatMayOverlapChangesNothing) {
  define([](Definition& definition) {
    TensorView* sum = add(definition.tensor(0), definition.tensor(1));
    definition.writeArgument(0, sum, identityView(sum->sizes()).map);
    definition.bumpVersion(0, 1);
  });
  const at::Tensor buffer = at::ones({12});
  const at::Tensor low = buffer.narrow(0, 0, 4);
  EXPECT_EQ(attempt({low, buffer.narrow(0, 3, 4)}), Outcome::Overlap);
  EXPECT_EQ(attempt({buffer[0].expand({4}), buffer.narrow(0, 4, 4)}), Outcome::Overlap);
  EXPECT_EQ(buffer.sum().item<float>(), 12);
  const int64_t version = buffer._version();
  call({low, buffer.narrow(0, 4, 4)});
  EXPECT_EQ(buffer.sum().item<float>(), 16);
  EXPECT_EQ(buffer._version(), version + 1);
}

TEST_F(ProgramTest, AFailedCompileRaisesWhenStrictAndOtherwiseWarnsOnce) {
  define(multiplyAdd);
  device_.before_compile = [] { throw std::runtime_error("the compiler is broken"); };
  const std::vector<c10::IValue> arguments = {at::ones({8}), at::ones({8}), 1.0};
  setStrict(true);
  EXPECT_THROW(attempt(arguments), std::runtime_error);
  setStrict(false);
  const RecordedWarnings warnings;
  for (int k = 0; k < 3; ++k) {
    EXPECT_EQ(attempt(arguments), Outcome::Refused);
    EXPECT_EQ(attempt({at::ones({8, 3}), at::ones({8, 3}), 1.0}), Outcome::Refused);
  }
  EXPECT_THAT(warnings.messages(), ElementsAre(HasSubstr("the compiler is broken")));
  EXPECT_EQ(device_.kernel_requests, 3);
}

TEST_F(ProgramTest, OutOfMemoryRaisesAndTheNextCallWorks) {
  define(multiplyAdd);
  const at::Tensor x = at::randn({8});
  device_.before_allocate = [] { TORCH_CHECK_WITH(OutOfMemoryError, false, "no memory"); };
  EXPECT_THROW(attempt({x, x, 1.0}), c10::OutOfMemoryError);
  device_.before_allocate = [] {};
  EXPECT_TRUE(at::allclose(call({x, x, 1.0}), x * x + 1));
  EXPECT_EQ(builds_, 1);
}

TEST_F(ProgramTest, ACompileDoesNotBlockCallsThatHaveTheirKernels) {
  Program& program = define(multiplyAdd);
  device_.runs_kernels = false;
  call({at::ones({64}), at::ones({64}), 1.0});
  std::promise<void> started;
  std::promise<void> released;
  device_.before_compile = [&] {
    started.set_value();
    released.get_future().wait();
  };
  auto other = std::async(std::launch::async, [&] {
    Results results;
    return program.run({at::ones({8, 3}), at::ones({8, 3}), 1.0}, results);
  });
  started.get_future().wait();
  call({at::ones({64}), at::ones({64}), 1.0});
  call({at::ones({128}), at::ones({128}), 1.0});
  released.set_value();
  EXPECT_EQ(other.get(), Outcome::Done);
}

TEST_F(ProgramTest, ThreadsThatStartTogetherBuildOnce) {
  Program& program = define(multiplyAdd);
  std::vector<std::future<bool>> threads;
  for (int64_t k = 1; k <= 16; ++k) {
    threads.push_back(std::async(std::launch::async, [&program, k] {
      const at::Tensor x = at::arange(64.0 * k, at::kFloat);
      Results results;
      return program.run({x, x, 1.0}, results) == Outcome::Done && at::allclose(results[0].toTensor(), x * x + 1);
    }));
  }
  for (std::future<bool>& thread : threads) {
    EXPECT_TRUE(thread.get());
  }
  EXPECT_EQ(builds_, 1);
}

TEST_F(ProgramTest, AHitAllocatesNothingButItsOutput) {
  Program& program = define(multiplyAdd);
  device_.runs_kernels = false;
  const std::vector<c10::IValue> arguments = {at::ones({8, 5}), at::ones({5}), 1.0};
  call(arguments);
  const auto allocations_of = [](const auto& action) {
    const int64_t before = heap_allocations;
    action();
    return heap_allocations - before;
  };
  Results results;
  EXPECT_EQ(allocations_of([&] { program.run(arguments, results); }), allocations_of([&] {
              device_.allocate({8, 5}, {5, 1}, at::kFloat);
            }));
}

TEST_F(ProgramTest, HostMemoryIsFlatOverAMillionCallsAtEverNewSizes) {
  Program& program = define([](Definition& definition) { giveBack(definition, neg(definition.tensor(0))); });
  device_.runs_kernels = false;
  const at::Tensor buffer = at::empty({8192}, at::kChar);
  const auto heap_after = [&](int64_t calls) {
    c10::IValue argument;
    for (int64_t k = 0; k < calls; ++k) {
      if (k % 20 == 0) {
        argument = buffer.narrow(0, 0, 16 + k / 20 % 500 * 16);
      }
      results_.clear();
      program.run(argument, results_);
    }
    return mallinfo2().uordblks;
  };
  const size_t warm = heap_after(20'000);
  EXPECT_LE(heap_after(1'000'000), warm + 65536);
}

}  // namespace
}  // namespace tsfuser
