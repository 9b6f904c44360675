// The kernels of scatters, at sizes too large for the emulator to run.

#include <gmock/gmock.h>

#include "fuser/compile.h"
#include "fuser/ops/indexing.h"
#include "fuser/ops/inputs.h"
#include "fuser/ops/reductions.h"
#include "fuser/ops/views.h"
#include "test/building.h"

namespace tsfuser {
namespace {

using testing::ContainsRegex;

constexpr int64_t kAtoms = 1000;
constexpr int64_t kEdges = 50000;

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

  CompileOptions options_;
};

TEST_F(Scatter, TheAtomicsOfWideRowsCoalesce) {
  output(indexAdd(dense({kAtoms, 2048}), 0, edgeIndex(), dense({kEdges, 2048})));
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

}  // namespace
}  // namespace tsfuser
