#pragma once

#include "fuser/kernel_graph/kernel_graph.h"

namespace tsfuser::segment {

// The stores of one tensor, or of a part of one: the least that a kernel can take on.
struct LoopNest {
  KernelGraph graph;
  const GlobalBuffer* target = nullptr;
  bool is_atomic = false;      // whether it adds to its target
  bool stores_rows = false;    // whether it stores at each point of a reduced row, as a normalisation does
  Indices sizes = {};          // of the tensor
  int64_t unrolled = 1;        // how many of the tensor's elements one point stands for
  bool adds_in_order = false;  // whether its atomics must come in the same order on every run
  bool overwrites = false;     // whether it replaces some elements of a target that other nests have filled

  bool reduces() const { return graph.reduced() != 0; }
  AxisSet storeAxes() const { return stores_rows ? graph.all() : graph.kept(); }
  Index points() const { return graph.count(graph.all()); }
  // A nest for the same stores, with `other` as its graph.
  LoopNest withGraph(KernelGraph other) const {
    return {std::move(other), target, is_atomic, stores_rows, sizes, unrolled, adds_in_order, overwrites};
  }
};

// Each comes after those whose results it needs, and a scatter after the nest that stores its base.
using LoopNests = std::vector<LoopNest>;

}  // namespace tsfuser::segment
