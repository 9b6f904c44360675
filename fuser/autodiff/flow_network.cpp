// Goldberg and Tarjan's push-relabel method, in sweeps from the highest node to the lowest. One sweep carries all the
// flow down a long chain of nodes, where a method that looks for paths would walk the chain once for each path. A node
// that is raised waits for the next sweep, so that flow which has nowhere to go cannot hold up the rest.

#include "fuser/autodiff/flow_network.h"

#include <algorithm>

namespace tsfuser {

int FlowNetwork::addNode() {
  nodes_.emplace_back();
  return static_cast<int>(nodes_.size()) - 1;
}

void FlowNetwork::addEdge(int from, int to, double capacity) {
  nodes_[from].edges.push_back(static_cast<int>(edges_.size()));
  edges_.push_back({to, capacity});
  nodes_[to].edges.push_back(static_cast<int>(edges_.size()));
  edges_.push_back({from, 0});
}

std::vector<bool> FlowNetwork::minimumCut() && {
  for (const int edge : nodes_[kSource].edges) {
    push(kSource, edge, edges_[edge].room);
  }
  measureHeights();
  // Heights that rise one step at a time fall behind the true distances. Measuring them again costs as much as looking
  // at every edge, so it is done whenever that much work has gone by.
  for (size_t work = 0; !active_.empty() || !raised_.empty();) {
    if (active_.empty()) {
      std::swap(active_, raised_);
    }
    const int node = active_.top().second;
    active_.pop();
    work += discharge(node);
    if (work > edges_.size()) {
      measureHeights();
      work = 0;
    }
  }
  measureHeights();
  std::vector<bool> is_with_source;
  for (const Node& node : nodes_) {
    is_with_source.push_back(node.height == unreachable());
  }
  return is_with_source;
}

// Sets each height to the node's distance to the sink, along edges that have room.
void FlowNetwork::measureHeights() {
  active_ = {};
  raised_ = {};
  for (Node& node : nodes_) {
    node.height = unreachable();
    node.next_edge = 0;
  }
  nodes_[kSink].height = 0;
  std::vector<int> found{kSink};
  for (size_t k = 0; k < found.size(); ++k) {
    const Node& nearer = nodes_[found[k]];
    for (const int edge : nearer.edges) {
      const int node = edges_[edge].to;
      if (node != kSource && nodes_[node].height == unreachable() && edges_[edge ^ 1].room > 0) {
        nodes_[node].height = nearer.height + 1;
        found.push_back(node);
        activate(node, active_);
      }
    }
  }
}

// Excess that cannot reach the sink is left where it is: only the cut is wanted, and not the flow.
void FlowNetwork::activate(int node, Queue& sweep) {
  if (node != kSink && nodes_[node].excess > 0 && nodes_[node].height < unreachable()) {
    sweep.emplace(nodes_[node].height, node);
  }
}

void FlowNetwork::push(int from, int edge, double amount) {
  edges_[edge].room -= amount;
  edges_[edge ^ 1].room += amount;
  nodes_[from].excess -= amount;
  Node& receiver = nodes_[edges_[edge].to];
  const bool was_idle = receiver.excess == 0;
  receiver.excess += amount;
  if (was_idle) {
    activate(edges_[edge].to, active_);
  }
}

// Passes the node's excess to neighbours one step lower, and raises the node if some is left. Returns the work done.
size_t FlowNetwork::discharge(int number) {
  Node& node = nodes_[number];
  for (; node.next_edge < node.edges.size(); ++node.next_edge) {
    const int edge = node.edges[node.next_edge];
    if (edges_[edge].room > 0 && nodes_[edges_[edge].to].height + 1 == node.height) {
      push(number, edge, std::min(node.excess, edges_[edge].room));
      if (node.excess == 0) {
        return 1;
      }
    }
  }
  node.next_edge = 0;
  node.height = unreachable();
  for (const int edge : node.edges) {
    if (edges_[edge].room > 0) {
      node.height = std::min(node.height, nodes_[edges_[edge].to].height + 1);
    }
  }
  activate(number, raised_);
  return node.edges.size();
}

}  // namespace tsfuser
