#pragma once

#include "fuser/schedule/kernel_graph.h"

namespace tsfuser::segment {

using schedule::Array;

// Where a tensor lies in global memory.
struct Home {
  const Array* array = nullptr;
  Indices strides;
};

// The memory of a Fusion's tensors, and the decisions about them that hold for all its kernels.
class Homes {
 public:
  Homes(Fusion& fusion, bool contract);

  Fusion& fusion() const { return fusion_; }

  // That of an input or output, or else scratch memory of its own.
  const Home& of(const TensorView* tensor);
  const Home& ofOutput(size_t number) const { return output_homes_[number]; }
  // Has `tensor` use the memory of `other`.
  void share(const TensorView* tensor, const TensorView* other) { homes_[tensor] = of(other); }
  // The size of each scratch array, by the number in its parameter.
  const Indices& scratchBytes() const { return scratch_bytes_; }

  // What to evaluate for `tensor`: itself, or what `replace` gave.
  const TensorView* resolve(const TensorView* tensor) const;
  void replace(const TensorView* tensor, const TensorView* by) { replacements_[tensor] = by; }

  // A tensor that is cut is computed once, into memory, and read from there by all that need it.
  void cut(const TensorView* tensor) { cut_.insert(tensor); }
  bool isCut(const TensorView* tensor) const;

  // Whether `tensor` is a product that becomes part of a fused multiply-add. That is decided on the Fusion and not for
  // each kernel, so that a value which is computed twice is rounded alike.
  bool isContracted(const TensorView* tensor) const;

 private:
  void cutLongChains();

  Fusion& fusion_;
  bool contract_;
  std::deque<Array> arrays_;
  std::unordered_map<const TensorView*, Home> homes_;
  std::vector<Home> output_homes_;
  Indices scratch_bytes_;
  std::unordered_map<const TensorView*, const TensorView*> replacements_;
  std::unordered_set<const TensorView*> cut_;
};

// `tensor` without the copies on top of it that change nothing.
const TensorView* withoutCopies(const TensorView* tensor);

// The number of distinct elements along each axis.
Indices extentsOf(const TensorView& tensor);

}  // namespace tsfuser::segment
