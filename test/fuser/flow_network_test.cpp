#include "fuser/autodiff/flow_network.h"

#include <gmock/gmock.h>

#include <limits>
#include <random>

namespace tsfuser {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();

struct Edge {
  int from;
  int to;
  double capacity;
};

// Bit k of `source_side` tells where node k is.
double capacityOf(const std::vector<Edge>& edges, unsigned source_side) {
  double total = 0;
  for (const Edge& edge : edges) {
    total += (source_side >> edge.from & 1) != 0 && (source_side >> edge.to & 1) == 0 ? edge.capacity : 0;
  }
  return total;
}

TEST(FlowNetwork, NoCutIsCheaperAndNoEqualOneIsNearerToTheSink) {
  constexpr int kNodes = 10;
  std::mt19937 random(0);
  for (int trial = 0; trial < 300; ++trial) {
    FlowNetwork network;
    while (network.addNode() < kNodes - 1) {
    }
    std::vector<Edge> edges(25);
    for (Edge& edge : edges) {
      edge = {static_cast<int>(random() % kNodes), static_cast<int>(random() % kNodes),
              static_cast<double>(random() % 8)};
      edge.capacity = edge.from != FlowNetwork::kSource && edge.capacity == 7 ? kInfinite : edge.capacity;
      network.addEdge(edge.from, edge.to, edge.capacity);
    }
    const std::vector<bool> cut = std::move(network).minimumCut();
    unsigned found = 0;
    for (int node = 0; node < kNodes; ++node) {
      found |= cut[node] ? 1U << node : 0;
    }
    ASSERT_TRUE(cut[FlowNetwork::kSource] && !cut[FlowNetwork::kSink]);
    const double least = capacityOf(edges, found);
    for (unsigned others = 0; others < 1U << (kNodes - 2); ++others) {
      const unsigned side = others << 2 | 1U << FlowNetwork::kSource;
      const double capacity = capacityOf(edges, side);
      ASSERT_TRUE(capacity > least || (capacity == least && (side & ~found) == 0)) << "trial " << trial;
    }
  }
}

TEST(FlowNetwork, ALongChainThatLeaksEverywhereIsCutAtItsNarrowestLink) {
  constexpr int kLinks = 200'000;
  constexpr int kNarrow = 150'000;
  FlowNetwork network;
  int last = FlowNetwork::kSource;
  int before_narrow = 0;
  for (int k = 0; k < kLinks; ++k) {
    const int next = network.addNode();
    network.addEdge(last, next, k == kNarrow ? 5 : 1e6);
    network.addEdge(next, FlowNetwork::kSink, 1);
    before_narrow = k == kNarrow ? last : before_narrow;
    last = next;
  }
  const std::vector<bool> cut = std::move(network).minimumCut();
  EXPECT_TRUE(cut[before_narrow]);
  EXPECT_FALSE(cut[before_narrow + 1]);
}

}  // namespace
}  // namespace tsfuser
