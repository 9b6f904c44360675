// How a KernelGraph folds, prints and copies its nodes, and what its verifier refuses.

#include "fuser/kernel_graph/kernel_graph.h"

#include <gmock/gmock.h>

#include "fuser/error.h"
#include "fuser/kernel_graph/graph_copier.h"
#include "fuser/kernel_graph/printer.h"
#include "fuser/kernel_graph/verifier.h"

namespace tsfuser {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr DataType kFloat = DataType::Float;

class KernelGraphs : public testing::Test {
 protected:
  static auto fault(const char* words) { return testing::ThrowsMessage<InternalError>(HasSubstr(words)); }

  // Stores the first 3 elements of the input, and then the exponentials of 5 more.
  KernelGraph cat() {
    KernelGraph graph(context_, {8}, 0);
    const Index i = graph.position(graph.all());
    const KernelNode* head = graph.load({&input_, i, i < 3});
    const KernelNode* tail = graph.elementwise(Op::Exp, kFloat, {graph.load({&input_, i + 10, i >= 3})});
    graph.store({{&output_, i, 1}, false}, graph.select(i < 3, head, tail), graph.all());
    return graph;
  }

  IndexContext context_;
  const GlobalBuffer input_{{Parameter::Kind::Input, 0, 0}};
  const GlobalBuffer indices_{{Parameter::Kind::Input, 1, 0}, DataType::Int64};
  const GlobalBuffer output_{{Parameter::Kind::Output, 0, 0}};
};

TEST_F(KernelGraphs, EqualValuesAreOneNodeAndZerosOfEitherSignAreTwo) {
  KernelGraph graph(context_, {8}, 0);
  const Index i = graph.position(graph.all());
  const auto sine = [&](const Index& at) { return graph.elementwise(Op::Sin, kFloat, {graph.load({&input_, at, 1})}); };
  EXPECT_EQ(sine(i + 1), sine(1 + i));
  EXPECT_NE(sine(i + 1), sine(i));
  EXPECT_NE(graph.constant(0.0, kFloat), graph.constant(-0.0, kFloat));
}

TEST_F(KernelGraphs, ConstantConditionsFold) {
  KernelGraph graph(context_, {8}, 0);
  const Index i = graph.position(graph.all());
  const KernelNode* loaded = graph.load({&input_, i, i < 3});
  EXPECT_EQ(graph.select(i < 8, loaded, graph.constant(1.0, kFloat)), loaded);
  EXPECT_EQ(graph.zeroUnless(i < 3, loaded), loaded);
  EXPECT_EQ(graph.load({&input_, i, i > 8}), graph.constant(0.0, kFloat));
}

TEST_F(KernelGraphs, AReductionEndsAStageAndDoesNotVaryAlongItsRow) {
  KernelGraph graph(context_, {4, 100}, axisBit(1));
  const KernelNode* x = graph.load({&input_, graph.position(graph.all()), 1});
  const KernelNode* total = graph.reduce({Op::Add, 0.0}, x);
  EXPECT_EQ(total->axes, graph.kept());
  EXPECT_EQ(total->stage, 1);
  EXPECT_FALSE(graph.revisitsRow(*total));
  EXPECT_TRUE(graph.revisitsRow(*graph.elementwise(Op::Div, kFloat, {x, total})));
}

TEST_F(KernelGraphs, AGatherPrintsWithItsLookupAndWithoutDeadNodes) {
  KernelGraph graph(context_, {6}, 0);
  const Index i = graph.position(graph.all());
  graph.constant(2.5, kFloat);
  const Index row = graph.lookup(graph.check({9, 1}, graph.load({&indices_, i, 1})), 9);
  graph.store({{&output_, i, 1}, true}, graph.load({&input_, row, 1}), graph.all());
  EXPECT_EQ(toString(graph),
            "kernel over [i0 < 6]\n"
            "  v0 int64_t = input1[i0]\n"
            "  v1 int64_t = check(v0 < 9)\n"
            "  v2 float = input0[i1] with i1 = v1\n"
            "  output0[i0] += v2\n");
  EXPECT_NO_THROW(verify(graph));
}

TEST_F(KernelGraphs, ACopyLeavesOutTheBranchThatItsCoordinatesExclude) {
  const KernelGraph whole = cat();
  KernelGraph head(context_, {3}, 0);
  GraphCopier(whole, head, head.variables(head.all())).copyRoots(head.all());
  EXPECT_EQ(head.live().size(), 2);
  KernelGraph tail(context_, {5}, 0);
  GraphCopier(whole, tail, {tail.position(tail.all()) + 3}).copyRoots(tail.all());
  EXPECT_THAT(toString(tail), testing::AllOf(HasSubstr("exp("), Not(HasSubstr("where")), Not(HasSubstr(" if "))));
}

TEST_F(KernelGraphs, ACopyTouchesNoMemoryWhereItsPredicateFails) {
  const KernelGraph small = cat();
  KernelGraph large(context_, {20}, 0);
  const Index i = large.position(large.all());
  GraphCopier(small, large, {i}, i < 8).copyRoots(large.all());
  for (const KernelNode* node : large.live()) {
    EXPECT_EQ(node->access() == nullptr ? 0 : hintAt(node->access()->predicate, [](const Index&) { return 8; }), 0);
  }
}

TEST_F(KernelGraphs, TheVerifierRefusesAKernelThatStoresNothing) {
  EXPECT_THAT([&] { verify(KernelGraph(context_, {8}, 0)); }, fault("nothing is stored"));
}

TEST_F(KernelGraphs, TheVerifierRefusesAKernelThatWaitsForItself) {
  KernelGraph graph(context_, {8}, 0);
  const Index i = graph.position(graph.all());
  graph.store({{&output_, i, 1}, false}, graph.load({&output_, 7 - i, 1}), graph.all());
  EXPECT_THAT([&] { verify(graph); }, fault("loaded by the kernel that fills it"));
}

TEST_F(KernelGraphs, TheVerifierRefusesAStoreOfAnotherType) {
  KernelGraph graph(context_, {8}, 0);
  graph.store({{&output_, graph.position(graph.all()), 1}, false}, graph.constant(1.0, DataType::Double), graph.all());
  EXPECT_THAT([&] { verify(graph); }, fault("another type"));
}

TEST_F(KernelGraphs, TheVerifierRefusesAReductionWithNoRow) {
  KernelGraph graph(context_, {8}, 0);
  const Index i = graph.position(graph.all());
  graph.store({{&output_, i, 1}, false}, graph.reduce({Op::Add, 0.0}, graph.load({&input_, i, 1})), graph.all());
  EXPECT_THAT([&] { verify(graph); }, fault("no axis to run along"));
}

}  // namespace
}  // namespace tsfuser
