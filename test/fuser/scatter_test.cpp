// The kernels of scatters, at sizes too large for the emulator to run.

#include <gmock/gmock.h>

#include <algorithm>

#include "fuser/compile.h"
#include "fuser/ops/indexing.h"
#include "fuser/ops/inputs.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/reductions.h"
#include "fuser/ops/views.h"
#include "test/building.h"

namespace tsfuser {
namespace {

using testing::ContainsRegex;
using testing::Pair;

constexpr int64_t kAtoms = 1000;
constexpr int64_t kEdges = 70000;
constexpr int64_t kChannels = 128;

class Scatter : public testing::Test, protected Building {
 protected:
  TensorView* dense(const std::vector<int64_t>& sizes, DataType dtype = DataType::Float) {
    return input(makeTensor(sizes, Contiguity(sizes.size(), true), dtype));
  }
  TensorView* edgeIndex() { return dense({kEdges}, DataType::Int64); }

  // Neighbouring threads of the last kernel add to neighbouring elements.
  void expectCoalescedAtomics() {
    EXPECT_THAT(compileFusion(fusion_, options_).kernels.back().source,
                ContainsRegex("atomicAccumulate\\(t[0-9]+, ([^,]* \\+ )?thread_x[ ,]"));
  }

  // One layer of a message-passing model. Each of `components` is a scatter of its own, into one target.
  TensorView* messages(TensorView* to, int64_t components) {
    const std::vector<int64_t> each_edge{to->sizes()[0].constant(), kChannels};
    TensorView* features = indexSelect(dense({kAtoms, 4, kChannels}), 0, dense({each_edge[0]}, DataType::Int64));
    TensorView* harmonics = broadcast(dense({each_edge[0], 16}), {false, false, true});
    TensorView* weights = dense({each_edge[0], 10, kChannels});
    TensorView* lookup = broadcast(checkIndex(to, kAtoms), {false, true});
    TensorView* total = dense({kAtoms, components, kChannels});
    for (int64_t k = 0; k < components; ++k) {
      const auto term = [&](int64_t n) { return Term(select(features, 1, n % 4)) * select(harmonics, 1, n % 16); };
      const Term value = (term(k) * 0.3 + term(5 * k + 1)) * select(weights, 1, k / 4);
      const auto place = [&](const Indices& at) { return Mapped{{at[2], k, at[1]}}; };
      total = accumulate(total, value, IndexMap(fusion_.indices(), value.tensor()->sizes(), place, {kAtoms}), {lookup});
    }
    return total;
  }

  // The numbers of sorts and of kernels over ragged rows.
  std::pair<size_t, size_t> inversions() {
    const Compilation compilation = compileFusion(fusion_, options_);
    return {compilation.library_steps.size(),
            std::count_if(compilation.kernels.begin(), compilation.kernels.end(),
                          [](const KernelSource& x) { return x.scheduler == "ragged_reduction"; })};
  }

  CompileOptions options_;
};

TEST_F(Scatter, TheAtomicsOfWideRowsCoalesce) {
  output(indexAdd(dense({kEdges, 2048}), 0, edgeIndex(), dense({kEdges, 2048})));
  expectCoalescedAtomics();
}

TEST_F(Scatter, AtomicsCoalesceThoughMoreIsLoadedInAnotherOrder) {
  const Term values = Term(dense({kEdges, 4, 32})) * dense({kEdges, 4, 32});
  output(indexAdd(dense({kAtoms, 32, 4}), 0, edgeIndex(), permute(values, {0, 2, 1})));
  expectCoalescedAtomics();
}

TEST_F(Scatter, AtomicsCoalesceBesideAReduction) {
  const Term values = dense({kEdges, 128});
  output(indexAdd(dense({kAtoms, 128}), 0, edgeIndex(), values * sum(values, {1}, true)));
  expectCoalescedAtomics();
}

TEST_F(Scatter, TheComponentsOfAMessageAreSummedInOneKernel) {
  output(messages(edgeIndex(), 40));
  EXPECT_THAT(inversions(), Pair(1, 1));
}

TEST_F(Scatter, DeterministicComponentsAreSummedInOneKernel) {
  options_.deterministic = true;
  output(messages(edgeIndex(), 40));
  EXPECT_THAT(inversions(), Pair(1, 1));
}

TEST_F(Scatter, NeighboursThatOneIndexGathersAreLoadedAsAVector) {
  output(messages(edgeIndex(), 40));
  EXPECT_THAT(compileFusion(fusion_, options_).kernels.back().source, testing::HasSubstr("loadVector<4>"));
}

TEST_F(Scatter, AStridedGatherIsNotSpreadFurtherByVectors) {
  TensorView* rows = indexSelect(dense({kAtoms, kChannels, 9}), 0, edgeIndex());
  const auto term = [&](int64_t k) { return Term(select(rows, 2, k)) * dense({kEdges, kChannels}); };
  output(term(0) + term(1));
  EXPECT_EQ(compileFusion(fusion_, options_).kernels.back().vector_width, 1);
}

TEST_F(Scatter, ASmallSystemIsNotWorthASort) {
  output(messages(dense({kEdges / 10}, DataType::Int64), 4));
  EXPECT_THAT(inversions(), Pair(0, 0));
}

TEST_F(Scatter, LayersThatAreEachTooSmallShareASort) {
  TensorView* to = dense({kEdges / 10}, DataType::Int64);
  output(messages(to, 8));
  EXPECT_THAT(inversions(), Pair(0, 0));
  for (int layer = 1; layer < 6; ++layer) {
    output(messages(to, 8));
  }
  EXPECT_EQ(inversions().first, 1);
}

TEST_F(Scatter, WideRowsAreWorthASortEvenIfTheyAreOnlyLoaded) {
  output(indexAdd(dense({kAtoms, 8192}), 0, edgeIndex(), dense({kEdges, 8192})));
  EXPECT_THAT(inversions(), Pair(1, 1));
}

TEST_F(Scatter, AFewKeysAreNotWorthCounting) {
  output(indexAdd(dense({4, 8192}), 0, edgeIndex(), dense({kEdges, 8192})));
  EXPECT_THAT(inversions(), Pair(0, 0));
}

TEST_F(Scatter, TheDeterministicSumsOfAFewTargetsFillTheDevice) {
  options_.deterministic = true;
  output(indexAdd(dense({2, 8}), 0, dense({100 * kEdges}, DataType::Int64), dense({100 * kEdges, 8})));
  const KernelSource kernel = compileFusion(fusion_, options_).kernels.back();
  EXPECT_GE((kernel.grid[0] * kernel.grid[1]).hint(), options_.device.multiprocessors);
}

}  // namespace
}  // namespace tsfuser
