#pragma once

#include <optional>

#include "fuser/segment/loop_nest.h"

namespace tsfuser::segment {

// One atomic store of a nest with no reductions, with its address taken apart. The nest's axes are *edges* or
// *channels*. Each point along the edges is one update, and has a *key* that says which row of the target it goes to.
// The address depends on nothing but that key and the coordinates along the channels.
struct Scatter {
  const LoopNest* nest = nullptr;
  const KernelNode* store = nullptr;
  AxisSet edges = 0;
  // The digits of the key, outermost first. Mostly there is just one, the looked-up index.
  Indices key_variables = {};
  Index address = 0;  // in terms of those and the channels' variables
  // These are nodes of the nest's graph. An update that the store's predicate excludes has the value 0.
  const KernelNode* key = nullptr;
  const KernelNode* value = nullptr;

  AxisSet channels() const { return nest->graph.all() & ~edges; }
  Index updateCount() const { return nest->graph.count(edges); }
  Indices keyExtents() const;
  Index keyCount() const { return product(keyExtents()); }
  // One coordinate for each axis of the nest, for the update at `position`.
  Indices coordinates(const Index& position, const Indices& along_channels) const;
};

// `store` as a scatter of whole rows. There is none if it has a predicate.
std::optional<Scatter> asRowScatter(LoopNest& nest, const KernelNode& store);

// `store` as a scatter in which different keys or channels never have one address. Where its rows might overlap, each
// element of the target has a key of its own. With no edges, no two of its points meet at all.
Scatter asDisjointScatter(LoopNest& nest, const KernelNode& store);

}  // namespace tsfuser::segment
