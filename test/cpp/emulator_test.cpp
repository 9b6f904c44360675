// The faults that the emulator exists to find, and its stand-ins for CUDA's math.

#include "kernel_cache/emulator/emulator.h"

#include <gmock/gmock.h>

#include "fuser/error.h"
#include "kernel_cache/diagnosis.h"
#include "kernel_cache/host_tensor.h"
#include "kernel_cache/program.h"
#include "test/cpp/support/raw_kernel.h"
#include "test/cpp/support/watched_device.h"

namespace tsfuser {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr EmulatorOptions kReverse{/*reverse=*/true};

// Runs `body` over 64 floats that start as their own indices, and gives them back.
at::Tensor run(const std::string& body, const LaunchShape& shape, const EmulatorOptions& options = {}) {
  at::Tensor data = at::arange(64, at::kFloat);
  launchRaw(emulator(options), rawKernel("Global<float> data", "const int i = threadIdx.x;\n" + body), shape, {data});
  return data;
}

struct FaultCase {
  const char* name;
  const char* body;
  const char* message;
  LaunchShape shape = shapeOf(1, 64);
};

class EmulatorFaultTest : public testing::TestWithParam<FaultCase> {};

TEST_P(EmulatorFaultTest, IsReportedAndTheNextLaunchWorks) {
  for (const EmulatorOptions& options : {EmulatorOptions(), kReverse}) {
    EXPECT_THAT(
        [&] { run(GetParam().body, GetParam().shape, options); },
        ThrowsMessage<InternalError>(AllOf(HasSubstr("kernel kernel, block ("), HasSubstr(GetParam().message))));
  }
  EXPECT_TRUE(run("data[i] = shuffleXor(data[i], 31);", shapeOf(1, 64))
                  .equal(at::arange(64, at::kFloat).view({2, 32}).flip(1).flatten()));
}

INSTANTIATE_TEST_SUITE_P(
    Faults, EmulatorFaultTest,
    testing::Values(
        FaultCase{"PastTheEnd", "data[i + 1] = 0;", "thread (63, 0, 0): elements [64, 64 + 1) are out of bounds"},
        FaultCase{"BeforeTheStart", "data[i] = data[i - 1];", "parameter 0, which has 256 bytes"},
        FaultCase{"AtomicPastTheEnd", "atomicAccumulate(data, 64, 1.f);", "out of bounds"},
        FaultCase{"VectorPastTheEnd", "float r[8]; loadVector<8>(r, data, 60);", "[60, 60 + 8)"},
        FaultCase{"MisalignedVector", "float r[4]; loadVector<4>(r, data, 2);", "misaligned"},
        FaultCase{"RegisterIndex", "float r[63]; r[i] = 0;", "index 63 is out of bounds"},
        FaultCase{"SharedIndex", "__shared__ float s[32]; s[i / 2 + 1] = 0;", "index 32 is out of bounds"},
        FaultCase{"SharedVector", "__shared__ float s[6], t[64]; float r[4]; storeVector<4>(s, 4, r);", "index 7"},
        FaultCase{"DynamicSharedVector", "float r[4]; loadVector<4>(r, (float*)dynamicShared(), 4);",
                  "bounds of shared memory", shapeOf(1, 1, 1, 24)},
        FaultCase{"DynamicSharedWrite", "dynamicShared()[i] = 0;", "outside its dynamic", shapeOf(1, 64, 1, 63)},
        FaultCase{"DivisionByZero", "data[i] = 5 / i;", "division by zero"},
        FaultCase{"BarrierThatSomeSkip", "if (i < 32) __syncthreads();", "not all threads reach"},
        FaultCase{"TwoBarriers", "if (i < 32) __syncthreads(); else __syncthreads();", "another barrier"},
        FaultCase{"ShuffleThatSomeSkip", "if (i != 7) shuffleXor(i, 1);", "not all threads reach"},
        FaultCase{"ClusterBarrierThatABlockSkips", "if (blockIdx.x == 1) clusterSync();", "not all threads reach",
                  shapeOf(2, 4, 2)},
        FaultCase{"BlockThatHasEnded",
                  "__shared__ int64_t s[2]; clusterSync(); send(s, 1 - blockIdx.x, s, 1, int64_t(7));",
                  "which has ended", shapeOf(2, 1, 2)}),
    [](const auto& info) { return info.param.name; });

TEST(EmulatorTest, AFailedAssertionIsTheCallersError) {
  EXPECT_THAT([] { run("deviceAssert(i != 9, \"index out of range\");", shapeOf(1, 64)); },
              ThrowsMessage<std::runtime_error>(HasSubstr("thread (9, 0, 0): assertion failed: index out of range")));
}

TEST(EmulatorTest, FreshMemoryIsPoisoned) {
  EXPECT_TRUE(at::Tensor(emulator().allocate({5, 3}, {1, 5}, at::kHalf)).isnan().all().item<bool>());
  const at::Tensor seen = run(R"(
    __shared__ float fixed[1];
    float* dynamic = (float*)dynamicShared();
    data[2 * blockIdx.x] = fixed[0];
    data[2 * blockIdx.x + 1] = dynamic[0];
    fixed[0] = dynamic[0] = 1;)",
                              shapeOf(32, 1, 1, 4));
  EXPECT_TRUE(seen.isnan().all().item<bool>());
}

TEST(EmulatorTest, OneOfTheTwoOrdersExposesAMissingBarrier) {
  const std::string racy = R"(
    __shared__ float shared;
    if (i == 0) shared = 1;
    shuffleXor(i, 1);
    data[i] = shared;)";
  EXPECT_TRUE(run(racy, shapeOf(1, 64)).eq(1).all().item<bool>());
  EXPECT_EQ(run(racy, shapeOf(1, 64), kReverse).isnan().sum().item<int>(), 32);
}

TEST(EmulatorTest, ReverseRunsTheFirstBlockLast) {
  EXPECT_EQ(run("data[0] = blockIdx.x;", shapeOf(5, 1))[0].item<float>(), 4);
  EXPECT_EQ(run("data[0] = blockIdx.x;", shapeOf(5, 1), kReverse)[0].item<float>(), 0);
}

TEST(EmulatorTest, TicketsMustBeLeftZero) {
  const std::string source = rawKernel("Global<int> tickets", "takeTicket(tickets, 1);");
  EXPECT_THAT([&] { launchRaw(emulator(), source, {}, {emulator().tickets(2)}); },
              ThrowsMessage<InternalError>(HasSubstr("tickets zero")));
}

TEST(EmulatorTest, LaunchesThatTheGpuWouldRefuseAreRefused) {
  EmulatorOptions tiny;
  tiny.tiny = true;
  EmulatorOptions no_clusters;
  no_clusters.no_clusters = true;
  EXPECT_THROW(run("", shapeOf(1, 129), tiny), UserError);
  EXPECT_THROW(run("", shapeOf(4, 1, 4), tiny), UserError);
  EXPECT_THROW(run("", shapeOf(2, 1, 2), no_clusters), UserError);
  EXPECT_THROW(run("", shapeOf(3, 1, 2)), UserError);
  EXPECT_THROW(run("", shapeOf(0, 1)), UserError);
  EXPECT_THROW(run("", {{1, 65536, 1}}), UserError);
  EXPECT_THROW(run("", shapeOf(1, 1, 1, 1 << 20)), UserError);
}

TEST(EmulatorTest, EachGpuHasItsOwnSharedMemoryAndClusters) {
  for (const auto& [gpu, shared_kib, cluster] :
       {std::tuple(EmulatedGpu::T4, 64U, 1U), std::tuple(EmulatedGpu::A100, 163U, 1U),
        std::tuple(EmulatedGpu::L4, 99U, 1U), std::tuple(EmulatedGpu::H100, 227U, 8U),
        std::tuple(EmulatedGpu::B200, 227U, 8U)}) {
    EmulatorOptions options;
    options.gpu = gpu;
    EXPECT_NO_THROW(run("", shapeOf(cluster, 1, cluster, shared_kib * 1024), options));
    EXPECT_THROW(run("", shapeOf(1, 1, 1, shared_kib * 1024 + 1), options), UserError);
    EXPECT_THROW(run("", shapeOf(cluster + 1, 1, cluster + 1), options), UserError);
  }
}

void copyScalar(Definition& definition) {
  definition.returnTensor(definition.materialize(definition.tensor(0), {}));
}

// Runs a program that copies its argument, and whose build first does `also` with that.
void runCopy(const std::function<void(const c10::IValue&)>& also) {
  Program::Options settings;
  settings.rethrow = true;
  Program program(
      [&](Definition& definition) {
        also(definition.arguments()[0]);
        copyScalar(definition);
      },
      settings);
  c10::SmallVector<c10::IValue, 1> results;
  program.run({at::full({}, 3.F)}, results);
  EXPECT_EQ(results[0].toTensor().item<float>(), 3);
}

TEST(EmulatorDeathTest, TheHostCannotReadADeviceTensorInSeparateMemory) {
  const auto peek = [](const c10::IValue& x) { EXPECT_EQ(*x.toTensor().const_data_ptr<float>(), 3); };
  Options changed = options();
  changed.emulator.separate_memory = false;
  setOptions(changed);
  runCopy(peek);

  changed.emulator.separate_memory = true;
  setOptions(changed);
  runCopy([](const c10::IValue& x) { EXPECT_FALSE(isHostReadable(x)); });
  EXPECT_THROW(runCopy(scalarOf), InternalError);
  EXPECT_DEATH(runCopy(peek), "");
  reloadOptions();
}

TEST(EmulatorTest, AKernelThatFindsNoMemoryToLoadIntoIsLoadedAtTheNextCall) {
  WatchedDevice device;
  Program::Options settings;
  settings.device = &device;
  Program program(copyScalar, settings);
  Options lenient = options();
  lenient.strict = false;
  setOptions(lenient);
  c10::SmallVector<c10::IValue, 1> results;
  device.before_compile = [] { TORCH_CHECK_WITH(OutOfMemoryError, false, "no memory"); };
  EXPECT_THROW(program.run({at::ones({})}, results), c10::OutOfMemoryError);
  device.before_compile = [] {};
  EXPECT_EQ(program.run({at::ones({})}, results), Outcome::Done);
  reloadOptions();
}

TEST(EmulatorTest, NvrtcRejectsWhatOnlyTheHostCompilerTakes) {
  if (!diagnoseCuda().built_with_cuda) {
    GTEST_SKIP() << "this torch has no NVRTC";
  }
  EmulatorOptions checked;
  checked.nvrtc = true;
  const std::string body = "__shared__ float too_large[1 << 14]; too_large[i] = 2; data[i] = too_large[i / 2];";
  EXPECT_TRUE(run(body, shapeOf(1, 64)).eq(2).all().item<bool>());
  EXPECT_THAT([&] { run(body, shapeOf(1, 64), checked); }, ThrowsMessage<std::runtime_error>(HasSubstr("NVRTC")));
}

TEST(EmulatorTest, TheFunctionsThatOnlyCudaHasAgreeWithPyTorch) {
  const double inf = std::numeric_limits<double>::infinity();
  const at::Tensor x =
      at::cat({at::linspace(-2.5, 2.5, 101, at::kDouble).mul(20).round().div(20),
               at::tensor({1e-300, 1e-9, 1 - 1e-9, 5.5, 30.0, -20.0, inf, -inf, std::nan("")}, at::kDouble)});
  const at::Tensor bounded = x.clamp(-50, 50);
  const std::vector<std::pair<const char*, at::Tensor>> functions{{"rsqrt(x)", x.rsqrt()},
                                                                  {"erfinv(x)", x.erfinv()},
                                                                  {"erfcx(x)", at::special_erfcx(x)},
                                                                  {"normcdf(x)", at::erfc(x * -M_SQRT1_2) / 2},
                                                                  {"normcdfinv(x)", at::special_ndtri(x)},
                                                                  {"sinpi(x)", at::sin(x * M_PI)},
                                                                  {"cospi(x)", at::cos(x * M_PI)},
                                                                  {"cyl_bessel_i0(bounded)", bounded.i0()},
                                                                  {"cyl_bessel_i1(bounded)", at::special_i1(bounded)}};
  std::string body = "const double x = in[threadIdx.x], bounded = x > 50 ? 50 : x < -50 ? -50 : x;\n";
  for (size_t k = 0; k < functions.size(); ++k) {
    body += fmt::format("out[{} * blockDim.x + threadIdx.x] = {};\n", k, functions[k].first);
  }
  const at::Tensor out = at::empty({static_cast<int64_t>(functions.size()), x.numel()}, at::kDouble);
  launchRaw(emulator(), rawKernel("Global<const double> in, Global<double> out", body), shapeOf(1, x.numel()),
            {x, out});
  for (size_t k = 0; k < functions.size(); ++k) {
    EXPECT_TRUE(out[k].allclose(functions[k].second, /*rtol=*/1e-8, /*atol=*/1e-13, /*equal_nan=*/true))
        << functions[k].first;
  }
}

}  // namespace
}  // namespace tsfuser
