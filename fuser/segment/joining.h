#pragma once

// The ways in which a piece can join a kernel that exists.

#include "fuser/segment/piece.h"

namespace tsfuser::segment {

struct Segment {
  std::unique_ptr<KernelGraph> graph;
  std::unordered_set<const Array*> reads;
  std::vector<const Piece*> pieces;
};

// Adds the piece's stores to `segment` and returns true, if their spaces agree and it pays.
bool join(Segment& segment, const Piece& piece, Homes& homes, const DeviceProperties& device);

// Where the piece sums over the rows that `segment` walks, has `segment` store partial sums, and replaces each of the
// piece's reductions by the sum of those. Returns the tensors of partial sums, or nothing if this does not apply.
std::vector<const TensorView*> joinColumns(Segment& segment, const Piece& piece, Homes& homes,
                                           const DeviceProperties& device);

}  // namespace tsfuser::segment
