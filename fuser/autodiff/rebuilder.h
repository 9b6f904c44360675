#pragma once

#include <unordered_map>

#include "fuser/ir/fusion.h"

namespace tsfuser {

// Makes unscheduled tensors again in another Fusion, through the primitives. Unlike a clone, the result adapts to its
// operands: a tensor may stand for one that was expanded along other axes.
class Rebuilder {
 public:
  explicit Rebuilder(Fusion& into) : into_(into) {}

  // `to` is taken for `from`, whose definition is then not looked at.
  void bind(const TensorView* from, TensorView* to) { tensors_[from] = to; }
  // Needed for each symbol that is met, unless the two Fusions share their IndexContext.
  void bind(const Index& symbol, const Index& value) { leaves_[symbol] = value; }

  // A tensor with no definition that is bound to `from`, and has its type and axes.
  TensorView* placeholder(const TensorView* from);

  // Every tensor with no definition that `from` needs is bound already.
  TensorView* operator()(TensorView* from);
  Tensors operator()(const Tensors& from);
  Index operator()(const Index& index);
  Indices operator()(const Indices& indices);

  // The symbols met so far that belong to the context of `into`.
  const Indices& sharedSymbols() const { return shared_symbols_; }

 private:
  Index leaf(const Index& from);
  IndexMap translate(const IndexMap& map);
  TensorView* rebuild(const TensorView& tensor);

  Fusion& into_;
  std::unordered_map<const TensorView*, TensorView*> tensors_;
  std::unordered_map<Index, Index> leaves_;
  Indices shared_symbols_;
};

// The axes that a Reduce reduces, by their places in its operand.
std::vector<int> reducedAxes(const TensorView& reduction);

}  // namespace tsfuser
