#pragma once

#include <memory>

#include "fuser/segment/evaluator.h"

namespace tsfuser::segment {

// One axis of the space over which a piece is computed.
struct PieceAxis {
  enum class Role : uint8_t {
    Kept,      // of the target
    Row,       // of the target, and also what its reductions run along, as in a normalisation
    Summed,    // only reductions run along it
    Unrolled,  // of the target; one thread takes all of it, as values of their own
  };
  Index extent;
  Role role = Role::Kept;
};

// The stores of one tensor: the least that a kernel can take on.
struct Piece {
  // Each element of `values` goes to its own coordinates in `home`, or where the map of `mapped` sends it.
  const TensorView* values = nullptr;
  Indices sizes;
  Home home;
  const Expr* mapped = nullptr;
  bool is_home = false;  // whether readers of `values` read what this piece stores
  // The target's axes in row-major order, split where its views or reductions ask for it, and the summed ones.
  std::vector<PieceAxis> axes;
  TensorSet loaded;  // the long reductions that it leaves to other pieces

  // What planning found.
  std::unique_ptr<KernelGraph> graph;  // of the piece on its own
  std::vector<const TensorView*> needs;
  std::vector<const TensorView*> reductions;
  std::unordered_set<const Array*> reads;

  std::vector<Piece*> after;  // pieces that must be in earlier kernels
  bool is_needed = false;     // by another piece
  int kernel = -1;

  bool isAtomic() const { return mapped != nullptr && mapped->op == Op::Add; }
  bool has(PieceAxis::Role role) const;
  bool reduces() const { return has(PieceAxis::Role::Row) || has(PieceAxis::Role::Summed); }
  // The extents of the axes with any of these roles.
  Indices extents(std::initializer_list<PieceAxis::Role> roles) const;
};

// The point of a piece that a thread computes: coordinates along its kept axes, and along its row axes.
struct Binding {
  Indices kept;
  Indices row;
  Index guard = 1;
  AxisSet axes = 0;  // of the kernel, that the piece's stores are spread over
};

// Adds the piece's stores, and the checks that they need, to the roots of the evaluator's graph.
void addStores(const Piece& piece, const Binding& binding, Evaluator& evaluator, Homes& homes, KernelGraph& graph);

// Chooses the piece's axes, and what it computes and what it loads. It may cut tensors, or throw
// Homes::OverBudget.
void planPiece(Piece& piece, Homes& homes, const DeviceProperties& device);
// The same, from the axes that it has.
void replanPiece(Piece& piece, Homes& homes, const DeviceProperties& device);

}  // namespace tsfuser::segment
