#pragma once

#include <unordered_map>

#include "fuser/ir/fusion.h"

namespace tsfuser {

// Copies tensors and index expressions into a Fusion. It copies each only once, and only when it is asked for or needed
// by another. A tensor keeps its name, its definition and its schedule.
class Copier {
 public:
  explicit Copier(Fusion& into) : into_(into) {}
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;
  virtual ~Copier() = default;

  // `to` counts as the copy of `from`, whose definition is then not looked at. Every input must be bound.
  void bind(const TensorView* from, TensorView* to) { tensors_[from] = to; }
  // Every symbol must be bound too, unless the two Fusions share their IndexContext.
  void bind(const Index& symbol, const Index& value) { leaves_[symbol] = value; }
  bool isBound(const Index& symbol) const { return leaves_.count(symbol) != 0; }

  // Binds `from` to a new tensor that has its type and axes, and no definition.
  TensorView* placeholder(const TensorView* from);

  // These give the copy. They throw UserError if it needs a tensor or a symbol that should have been bound.
  TensorView* operator()(const TensorView* from);
  Tensors operator()(const Tensors& from);
  Index operator()(const Index& index);
  Indices operator()(const Indices& indices);
  IndexMap operator()(const IndexMap& map);

  // The symbols met so far that were not bound, and stand for themselves.
  const Indices& sharedSymbols() const { return shared_symbols_; }

 protected:
  // Makes the copy of one computed tensor, given the copies of its operands.
  virtual TensorView* copyDefinition(const TensorView& tensor, Tensors operands);
  [[noreturn]] virtual void throwUnbound(const std::string& message) const;

  Fusion& into() const { return into_; }

 private:
  Index copyLeaf(const Index& from);

  Fusion& into_;
  std::unordered_map<const TensorView*, TensorView*> tensors_;
  std::unordered_map<Index, Index> leaves_;
  Indices shared_symbols_;
};

// Ops compare only constant sizes. This throws UserError unless the others fit too, between `tensor` and the operands
// of its definition, once `translate` has given each its value for the call at hand.
void checkOperandSizes(const TensorView& tensor, const std::function<Index(const Index&)>& translate);

}  // namespace tsfuser
