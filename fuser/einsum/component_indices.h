#pragma once

// Features such as [edges, channels, 5] have a few *components* for each channel. A kernel is fastest if a thread takes
// all the components of one channel, each with code of its own. A product with a sparse matrix cannot be computed in
// any other way, since its code differs from row to row.

#include "fuser/ir/fusion.h"

namespace tsfuser {

// An index that chooses among components, somewhere on the way to an element.
struct ComponentIndex {
  Index index;
  Index predicate;      // where the element needs it
  bool is_row = false;  // of a sparse product, so that it must be a constant

  bool operator==(const ComponentIndex& other) const {
    return index == other.index && predicate == other.predicate && is_row == other.is_row;
  }
};

// Finds the component indices behind tensors, as far back as a kernel would compute them in passing. They are the rows
// of sparse products, and the coordinates along the short last axes of gathered features.
class ComponentIndices {
 public:
  bool hasComponents(const TensorView& tensor) { return !summaryOf(tensor).indices.empty(); }
  // Those of the element at `coordinates`. Along a long reduction, they are written in variables of their own.
  std::vector<ComponentIndex> at(const TensorView& tensor, const Indices& coordinates);
  // The axes of `tensor` whose every position is another component.
  std::vector<int> componentAxes(const TensorView& tensor);

 private:
  struct Summary {
    std::vector<ComponentIndex> indices;  // in the tensor's variablesOf
    bool is_gathered = false;             // whether a gather is on the way
  };

  const Summary& summaryOf(const TensorView& tensor);
  Summary summarize(const TensorView& tensor);
  // Adds the indices of `operand` at `where` to `summary`.
  void inherit(const TensorView& operand, const Mapped& where, Summary& summary);
  // Tensors of the same extents have the same variables, so elementwise ops pass their indices on unchanged.
  Indices variablesOf(const TensorView& tensor);

  std::unordered_map<const TensorView*, Summary> summaries_;
  std::vector<std::unordered_map<Index, Index>> variables_;  // by axis and extent
};

// Sums `tensor` along `axes`, which choose components, and keeps each with size 1. However many terms there are, they
// are written out.
TensorView* sumComponents(TensorView* tensor, const std::vector<int>& axes);

}  // namespace tsfuser
