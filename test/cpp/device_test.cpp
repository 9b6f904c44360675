// What both devices must do alike. The CUDA half is skipped where there is no GPU.

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <clocale>
#include <thread>

#include "kernel_cache/kernel_table.h"
#include "kernel_cache/stats.h"
#include "test/cpp/support/each_device.h"
#include "test/cpp/support/raw_kernel.h"

namespace tsfuser {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class DeviceTest : public OnEachDevice {
 protected:
  void SetUp() override { openDevice(options().emulator); }

  at::TensorOptions on(c10::ScalarType dtype) const { return at::device(device_->torchDevice()).dtype(dtype); }
  at::Tensor fresh(int64_t size, c10::ScalarType dtype) const { return device_->allocate({size}, {1}, dtype); }
};

TEST_P(DeviceTest, EveryThreadRunsOnceWithItsOwnIndices) {
  const std::string source = rawKernel("Global<int> out", R"(
    const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const int i = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    out[i] += i;)");
  const at::Tensor out = at::zeros({24 * 105}, on(at::kInt));
  launchRaw(*device_, source, {{2, 3, 4}, {7, 5, 3}}, {out});
  EXPECT_TRUE(out.equal(at::arange(24 * 105, on(at::kInt))));
}

TEST_P(DeviceTest, AScalarIsReadFromTheLowBytesOfItsSlot) {
  const std::string source = rawKernel("Global<double> out, bool a, int16_t b, float c, int64_t d, double e",
                                       "out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e;");
  const at::Tensor out = fresh(5, at::kDouble);
  launchRaw(*device_, source, {}, {out},
            {0xaaaaaaaaaaaaaa01, 0xaaaaaaaaaaaafffe, 0xaaaaaaaa3fc00000, uint64_t{1} << 40, 0x4004000000000000});
  EXPECT_TRUE(out.cpu().equal(at::tensor({1.0, -2.0, 1.5, 0x1p40, 2.5}, at::kDouble)));
}

TEST_P(DeviceTest, AKernelTakesMoreThanFourKibibytesOfParameters) {
  const int64_t count = std::min<int64_t>(600, device_->properties().max_parameter_bytes / 8 - 1);
  std::string parameters = "Global<int64_t> out";
  std::string body;
  std::vector<uint64_t> values;
  for (int64_t k = 0; k < count; ++k) {
    parameters += fmt::format(", int64_t p{}", k);
    body += fmt::format("out[{0}] = p{0};\n", k);
    values.push_back(k);
  }
  const at::Tensor out = fresh(count, at::kLong);
  launchRaw(*device_, rawKernel(parameters, body), {}, {out}, values);
  EXPECT_TRUE(out.equal(at::arange(count, on(at::kLong))));
}

TEST_P(DeviceTest, SixteenBitFloatsConvertAsInPyTorch) {
  const std::string source = rawKernel(
      "Global<const float> x, Global<Half> half, Global<BFloat16> brain, Global<float> from_half, Global<float> "
      "from_brain",
      R"(const int i = blockIdx.x * blockDim.x + threadIdx.x;
    half[i] = toHalf(x[i]);
    brain[i] = toBFloat16(x[i]);
    from_half[i] = toFloat(half[i]);
    from_brain[i] = toFloat(brain[i]);)");
  // Every float whose last 12 bits are zero takes in all ties, subnormals and infinities. Its neighbours follow.
  const at::Tensor bits =
      at::arange(1 << 20, on(at::kLong)).mul(1 << 12).unsqueeze(1) + at::arange(-1, 2, on(at::kLong));
  const at::Tensor x = bits.to(at::kInt).flatten().view(at::kFloat);
  const int64_t size = x.numel();
  const std::vector<at::Tensor> tensors{x, fresh(size, at::kHalf), fresh(size, at::kBFloat16), fresh(size, at::kFloat),
                                        fresh(size, at::kFloat)};
  launchRaw(*device_, source, shapeOf(size / 256, 256), tensors);
  for (const int k : {1, 2}) {
    const at::Tensor expected = x.to(tensors[k].dtype()).to(at::kFloat);
    for (const at::Tensor& actual : {tensors[k].to(at::kFloat), tensors[k + 2]}) {
      EXPECT_TRUE(
          actual.view(at::kInt).eq(expected.view(at::kInt)).logical_or(actual.isnan() & x.isnan()).all().item<bool>());
    }
  }
}

TEST_P(DeviceTest, VectorsOfEverySizeMoveThroughBothKindsOfSharedMemory) {
  const std::string source = rawKernel("Global<const uint8_t> in, Global<uint8_t> out", R"(
    __shared__ alignas(16) uint8_t fixed[64];
    alignas(16) uint8_t regs[32];
    loadVector<32>(regs, in, 0);
    storeVector<32>(fixed, 32, regs);
    loadVector<16>(regs, fixed, 32);
    loadVector<16>(regs + 16, fixed + 32, 16);
    storeVector<32>(dynamicShared(), 0, regs);
    loadVector<32>(regs, dynamicShared(), 0);
    storeVector<16>(out, 0, regs);
    storeVector<8>(out, 16, regs + 16);
    storeVector<4>(out, 24, regs + 24);
    storeVector<2>(out, 28, regs + 28);
    storeVector<2>(out + 28, 2, regs + 30);)");
  const at::Tensor in = at::arange(32, on(at::kByte));
  const at::Tensor out = fresh(32, at::kByte);
  launchRaw(*device_, source, shapeOf(1, 1, 1, 32), {in, out});
  EXPECT_TRUE(out.equal(in));
}

TEST_P(DeviceTest, ShufflesAndBarriersSumABlock) {
  const std::string source = rawKernel("Global<const double> in, Global<double> out", R"(
    __shared__ double partial[32];
    double sum = in[blockIdx.x * blockDim.x + threadIdx.x];
    for (int mask = 16; mask > 0; mask /= 2) sum += shuffleXor(sum, mask);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
    __syncthreads();
    sum = partial[threadIdx.x % 32];
    for (int mask = 16; mask > 0; mask /= 2) sum += shuffleXor(sum, mask);
    out[blockIdx.x * blockDim.x + threadIdx.x] = sum;)");
  const at::Tensor in = at::randint(1000, {5, 1024}, on(at::kDouble));
  const at::Tensor out = fresh(in.numel(), at::kDouble);
  launchRaw(*device_, source, shapeOf(5, 1024), {in, out});
  EXPECT_TRUE(out.view_as(in).equal(in.sum(1, true).expand_as(in)));
}

TEST_P(DeviceTest, ABlockMayUseAllOfSharedMemory) {
  const std::string source = rawKernel("Global<int> out, int size", R"(
    int* shared = reinterpret_cast<int*>(dynamicShared());
    for (int i = threadIdx.x; i < size; i += blockDim.x) shared[i] = i;
    __syncthreads();
    for (int i = threadIdx.x; i < size; i += blockDim.x) out[i] = shared[size - 1 - i];)");
  const auto size = static_cast<uint32_t>(device_->properties().max_shared_bytes_per_block / 4);
  const at::Tensor out = fresh(size, at::kInt);
  launchRaw(*device_, source, shapeOf(1, 100, 1, 4 * size), {out}, {size});
  EXPECT_TRUE(out.equal(at::arange(int64_t{size}, on(at::kInt)).flip(0)));
}

TEST_P(DeviceTest, TheBlocksOfAClusterSendEachOtherValuesOfEverySize) {
  if (device_->properties().max_cluster_size < 8) {
    GTEST_SKIP() << "no clusters";
  }
  const std::string source = rawKernel("Global<const int> in, Global<int> out", R"(
    __shared__ int64_t mailbox[1];
    __shared__ double wide[64];
    int16_t* narrow = reinterpret_cast<int16_t*>(dynamicShared());
    const int t = threadIdx.x;
    const int i = blockIdx.x * 64 + t;
    if (t == 0) openMailbox(mailbox);
    clusterArrive();
    clusterWait();
    int total = 0;
    for (int round = 0; round < 3; ++round) {
      send(mailbox, (blockIdx.x + 7) % 8, wide, t, double(round * in[i]));
      send(mailbox, (blockIdx.x + 7) % 8, narrow, 2 * t, int16_t(-in[i]));
      receive(mailbox, 64 * 12, round);
      total += int(2 * wide[63 - t]) + narrow[2 * (63 - t)];
      clusterSync();
    }
    out[i] = total;)");
  const at::Tensor in = at::randint(1000, {3, 8, 64}, on(at::kInt));
  const at::Tensor out = fresh(in.numel(), at::kInt);
  launchRaw(*device_, source, shapeOf(24, 64, 8, 256), {in, out});
  EXPECT_TRUE(out.view_as(in).equal(in.roll(-1, 1).flip(2) * 3));
}

TEST_P(DeviceTest, AtomicsAccumulateEveryType) {
  const std::vector<std::pair<const char*, c10::ScalarType>> types{
      {"bool", at::kBool},   {"uint8_t", at::kByte}, {"int8_t", at::kChar},       {"int16_t", at::kShort},
      {"int32_t", at::kInt}, {"int64_t", at::kLong}, {"BFloat16", at::kBFloat16}, {"Half", at::kHalf},
      {"float", at::kFloat}, {"double", at::kDouble}};
  const at::Tensor values = at::randint(-1, 2, {100, 7}, on(at::kLong)) * at::arange(7, on(at::kLong)).ne(3);
  std::vector<std::string> parameters;
  std::string body = "const int i = blockIdx.x * 7 + threadIdx.x;\n";
  std::vector<at::Tensor> tensors;
  for (const auto& [name, dtype] : types) {
    parameters.push_back(fmt::format("Global<const {0}> in_{0}, Global<{0}> out_{0}", name));
    body += fmt::format("atomicAccumulate(out_{0}, threadIdx.x, shuffleXor(in_{0}[i], 0));\n", name);
    tensors.insert(tensors.end(), {values.to(dtype), at::zeros({7}, on(dtype))});
  }
  launchRaw(*device_, rawKernel(fmt::format("{}", fmt::join(parameters, ", ")), body), shapeOf(100, 7), tensors);
  for (size_t k = 0; k < types.size(); ++k) {
    const at::Tensor expected = types[k].second == at::kBool ? values.any(0) : values.sum(0).to(types[k].second);
    EXPECT_TRUE(tensors[2 * k + 1].equal(expected)) << types[k].first;
  }
}

TEST_P(DeviceTest, TheLastBlockToTakeATicketSeesAllPartialResults) {
  const std::string source = rawKernel("Global<int> tickets, Global<int64_t> partial, Global<int64_t> out", R"(
    partial[blockIdx.x] = blockIdx.x;
    __threadfence();
    if (takeTicket(tickets, 0) == gridDim.x - 1) {
      __threadfence();
      int64_t sum = 0;
      for (int i = 0; i < gridDim.x; ++i) sum += loadCoherent(partial, i);
      out[0] = sum;
      tickets[0] = 0;
    })");
  for (const int64_t count : {1, 1, 5000}) {
    const at::Tensor out = fresh(1, at::kLong);
    launchRaw(*device_, source, shapeOf(1000, 1), {device_->tickets(count), fresh(1000, at::kLong), out});
    EXPECT_EQ(out.item<int64_t>(), 499500);
  }
}

TEST_P(DeviceTest, TheSeedRepeatsRandomStatesAndEachDrawIsNew) {
  at::manual_seed(7);
  const RandomState first = device_->drawRandomState(4);
  const RandomState second = device_->drawRandomState(4);
  at::manual_seed(7);
  EXPECT_EQ(device_->drawRandomState(4).offset, first.offset);
  EXPECT_EQ(first.seed, 7);
  EXPECT_NE(second.offset, first.offset);
  EXPECT_EQ(second.offset % 4, 0);
}

TEST_P(DeviceTest, NewThreadsThatWantOneSourceShareOneKernel) {
  const std::string source = rawKernel("Global<int> out", "out[0] = 16;  // " + GetParam());
  const int64_t before = counters().compiled + counters().disk_hits;
  std::vector<at::Tensor> results(16);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (at::Tensor& result : results) {
    threads.emplace_back([&] {
      result = fresh(1, at::kInt);
      launchRaw(*device_, source, {}, {result});
      device_->synchronize();
    });
  }
  for (std::thread& thread : threads) {
    thread.join();
  }
  EXPECT_TRUE(at::cat(results).eq(16).all().item<bool>());
  EXPECT_EQ(counters().compiled + counters().disk_hits - before, 1);
}

TEST_P(DeviceTest, ACompileErrorGivesTheLogAndLeavesTheLocale) {
  const locale_t own = newlocale(LC_ALL_MASK, "C.UTF-8", nullptr);
  const locale_t before = uselocale(own);
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT([&] { device_->kernel("kernel", rawKernel("", "nonsense();")); },
                ThrowsMessage<std::runtime_error>(testing::ContainsRegex("kernel.cu.4.*nonsense")));
  }
  EXPECT_EQ(uselocale(before), own);
  freelocale(own);
}

TEST_P(DeviceTest, TooLargeABlockIsRefusedAndTheNextLaunchWorks) {
  const std::string source =
      "#include \"tsfuser/base.cuh\"\n"
      "extern \"C\" __global__ void __launch_bounds__(64) kernel(Global<int> out) { out[0] = 1; }";
  const at::Tensor out = fresh(1, at::kInt);
  EXPECT_THAT([&] { launchRaw(*device_, source, shapeOf(1, 65), {out}); },
              ThrowsMessage<std::exception>(HasSubstr("block [65, 1, 1]")));
  launchRaw(*device_, source, shapeOf(1, 64), {out});
  EXPECT_EQ(out.item<int>(), 1);
}

TSFUSER_ON_EACH_DEVICE(DeviceTest);

TEST(KernelTableTest, ALoadBlocksNobodyWhoWantsAnotherSource) {
  KernelTable table;
  int loads = 0;
  const auto load = [&] {
    ++loads;
    return KernelTable::Kernel();
  };
  table.find("kernel", "old", load);
  table.find("kernel", "slow", [&] {
    std::thread([&] {
      table.find("kernel", "old", load);
      table.find("kernel", "new", load);
    }).join();
    return load();
  });
  EXPECT_EQ(loads, 3);
}

}  // namespace
}  // namespace tsfuser
