#pragma once

#include <cstddef>
#include <queue>
#include <utility>
#include <vector>

namespace tsfuser {

// A directed graph whose edges have capacities, for finding a minimum cut.
class FlowNetwork {
 public:
  static constexpr int kSource = 0;
  static constexpr int kSink = 1;

  int addNode();
  // The capacity may be infinite, unless the edge leaves the source.
  void addEdge(int from, int to, double capacity);

  // Parts the nodes so that the edges from the source's side to the sink's have the least capacity in all, and tells
  // for each node whether it is on the source's side. Among equal cuts it takes the one nearest to the sink.
  std::vector<bool> minimumCut() &&;

 private:
  // Edge k ^ 1 is the reverse of edge k.
  struct Edge {
    int to = 0;
    double room = 0;  // how much more may flow along it
  };
  struct Node {
    std::vector<int> edges;
    size_t next_edge = 0;  // none before it can take flow while the node stays at its height
    int height = 0;        // at most its distance to the sink
    double excess = 0;     // what has flowed in and not yet out
  };
  using Queue = std::priority_queue<std::pair<int, int>>;  // of heights and nodes

  int unreachable() const { return static_cast<int>(nodes_.size()); }
  void measureHeights();
  void activate(int node, Queue& sweep);
  void push(int from, int edge, double amount);
  size_t discharge(int node);

  std::vector<Node> nodes_ = std::vector<Node>(2);
  std::vector<Edge> edges_;
  // The nodes that have excess, for this sweep and for the next.
  Queue active_;
  Queue raised_;
};

}  // namespace tsfuser
