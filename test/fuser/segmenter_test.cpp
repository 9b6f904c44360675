// What the segmenter stores and what it computes again, at sizes too large for the emulator to run.

#include "fuser/segment/segmenter.h"

#include <gmock/gmock.h>

#include "fuser/compile.h"
#include "fuser/ir/printer.h"
#include "fuser/kernel_graph/printer.h"
#include "fuser/ops/indexing.h"
#include "fuser/ops/inputs.h"
#include "fuser/ops/normalisations.h"
#include "fuser/ops/views.h"
#include "test/building.h"

namespace tsfuser {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr int64_t kMillion = int64_t{1} << 20;

Term costly(const Term& x) {
  return asinh(sinh(atan(erf(tan(digamma(lgamma(x)))))));
}

class Segmenter : public testing::Test, protected Building {
 protected:
  TensorView* dense(const std::vector<int64_t>& sizes, DataType dtype = DataType::Float) {
    return input(makeTensor(sizes, Contiguity(sizes.size(), true), dtype));
  }

  std::vector<segment::SegmentedKernel> kernels() {
    segmentation_ = segment::segmentFusion(fusion_, options_);
    std::vector<segment::SegmentedKernel> found;
    for (segment::Step& step : segmentation_.steps) {
      found.push_back(std::get<segment::SegmentedKernel>(std::move(step)));
    }
    return found;
  }

  // How often the kernels work out `op`, in all.
  int64_t evaluations(Op op) {
    int64_t total = 0;
    for (const auto& [graph, reason] : kernels()) {
      for (const KernelNode* node : graph.live()) {
        total += node->isOp(op) ? graph.count(graph.all()).hint() : 0;
      }
    }
    return total;
  }

  int64_t instructions() {
    int64_t total = 0;
    for (const auto& [graph, reason] : kernels()) {
      total += graph.instructions();
    }
    return total;
  }

  CompileOptions options_;
  segment::Segmentation segmentation_;
};

TEST_F(Segmenter, CostlyWorkIsNotDoneAgainThroughALargeGather) {
  output(indexSelect(costly(dense({5000, 64})), 0, dense({kMillion}, DataType::Int64)));
  EXPECT_EQ(evaluations(Op::Lgamma), 5000 * 64);
  EXPECT_THAT(kernels().at(1).reason, HasSubstr("costs less than computing it again"));
}

TEST_F(Segmenter, ASmallGatherIsNotWorthALaunch) {
  output(indexSelect(costly(dense({50, 8})), 0, dense({1000}, DataType::Int64)));
  EXPECT_EQ(kernels().size(), 1);
}

TEST_F(Segmenter, CostlyWorkIsNotDoneAgainThroughALargeBroadcast) {
  output(restoreAxes(costly(dense({4096})), {1}) * dense({4096, 8192}));
  EXPECT_EQ(evaluations(Op::Lgamma), 4096);
}

TEST_F(Segmenter, CheapWorkIsDoneAgainThroughABroadcast) {
  output(restoreAxes(rsqrt(dense({4096})), {1}) * dense({4096, 8192}));
  EXPECT_EQ(kernels().size(), 1);
}

TEST_F(Segmenter, OneThreadDoesCostlyWorkForAllOfAShortAxis) {
  output(restoreAxes(costly(dense({kMillion})), {1}) * dense({kMillion, 7}));
  EXPECT_EQ(evaluations(Op::Lgamma), kMillion);
  EXPECT_EQ(kernels().size(), 1);
}

TEST_F(Segmenter, EachPartOfALargeCatComputesOnlyItself) {
  output(cat({dense({16 * kMillion}), costly(dense({3}))}, 0));
  EXPECT_EQ(evaluations(Op::Lgamma), 3);
}

TEST_F(Segmenter, TheManyPartsOfALargeCatShareLaunches) {
  Tensors parts;
  for (int64_t k = 0; k < 120; ++k) {
    parts.push_back(dense({200000 + 7 * k}));
  }
  output(Term(cat(parts, 0)) * 2);
  EXPECT_EQ(evaluations(Op::Where), 0);
  EXPECT_EQ(kernels().size(), 1);
}

TEST_F(Segmenter, ACatOfManyPartsIsStoredBeforeItIsReducedAlongThem) {
  Tensors parts;
  for (int64_t k = 0; k < 40; ++k) {
    parts.push_back(dense({16384, 96 + 8 * k}));
  }
  output(sum(cat(parts, 1), {1}));
  EXPECT_EQ(evaluations(Op::Where), 0);
}

TEST_F(Segmenter, AScatterIntoAFewElementsGoesThroughReplicas) {
  output(indexAdd(dense({4, 256}), 0, dense({kMillion}, DataType::Int64), dense({kMillion, 256})));
  ASSERT_EQ(kernels().size(), 3);
  EXPECT_THAT(toString(kernels()[1].graph), Not(HasSubstr("output0")));
}

TEST_F(Segmenter, AScatterIntoAnOutputWithGapsHasNoReplicas) {
  TensorView* sums = output(indexAdd(dense({4, 256}), 0, dense({kMillion}, DataType::Int64), dense({kMillion, 256})));
  sums->setLayout({{512, 1}, {false, true}});
  ASSERT_EQ(kernels().size(), 2);
  EXPECT_THAT(toString(kernels()[1].graph), HasSubstr("output0"));
}

TEST_F(Segmenter, CodeGrowsInProportionToAChainOfNormalisations) {
  Term x = dense({32, 64});
  std::vector<int64_t> sizes;
  for (int step = 1; step <= 400; ++step) {
    x = x - logSumExp(x, {step % 2}, true);
    if (step == 40 || step == 400) {
      output(x);
      sizes.push_back(instructions());
    }
  }
  EXPECT_LE(sizes[1], 12 * sizes[0]);
}

TEST_F(Segmenter, TheFusionIsLeftAsItIs) {
  const Term x = dense({512, 256});
  output(softmax(x, {1}));
  output(sum(x, {0}));
  const std::string before = toString(fusion_);
  const size_t expressions = fusion_.exprCount();
  EXPECT_THAT(kernels().at(1).reason, HasSubstr("partial sums"));
  EXPECT_EQ(toString(fusion_), before);
  EXPECT_EQ(fusion_.exprCount(), expressions);
}

// Lowering refuses a kernel that needs more shared memory than the device has.
class SmallSharedMemory : public Segmenter {
 protected:
  SmallSharedMemory() { options_.device.max_shared_bytes_per_block = int64_t{64} * 1024; }

  size_t compiledKernels() { return compileFusion(fusion_, options_).kernels.size(); }
};

TEST_F(SmallSharedMemory, ManyColumnSumsFit) {
  const Term x = dense({4096, 256});
  for (int k = 0; k < 40; ++k) {
    output(sum(x * (k + 2), {0}));
  }
  EXPECT_LE(compiledKernels(), 3);
}

TEST_F(SmallSharedMemory, ManyColumnSumsInOneResultFit) {
  const Term x = dense({4096, 256}, DataType::Double);
  Term total = sum(x, {0});
  for (int k = 0; k < 40; ++k) {
    total = total + sum(x * (k + 2), {0});
  }
  output(total);
  EXPECT_LE(compiledKernels(), 8);
}

TEST_F(SmallSharedMemory, ManyColumnSumsBesideANormalisationFit) {
  const Term x = dense({4096, 256});
  output(softmax(x, {1}));
  for (int k = 0; k < 20; ++k) {
    output(sum(x * (k + 2), {0}));
  }
  EXPECT_LE(compiledKernels(), 4);
}

}  // namespace
}  // namespace tsfuser
