#pragma once

#include "fuser/ir/extents.h"
#include "fuser/schedule/kernel_graph.h"

namespace tsfuser::segment {

using schedule::Array;

// Evaluation recurses along a chain, and the CUDA compiler's time grows faster than a kernel's length.
constexpr int kLongestChain = 2048;

// Where a tensor lies in global memory.
struct Home {
  const Array* array = nullptr;
  Indices strides;
};

// The memory of a Fusion's tensors, and the decisions about them that hold for all its kernels.
class Homes {
 public:
  // Cuts each chain of expressions that is longer than kLongestChain, and one that is longer than `longest_shared` at
  // its next tensor with several uses.
  Homes(Fusion& fusion, bool contract, int longest_shared);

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

  // Counts points at which tensors were evaluated, and throws OverBudget once they are out of proportion to the Fusion.
  void spend(size_t points);
  struct OverBudget {
    int longest_shared;  // to try next
  };

  // Whether `tensor` is a product that becomes part of a fused multiply-add. That is decided on the Fusion and not for
  // each kernel, so that a value which is computed twice is rounded alike.
  bool isContracted(const TensorView* tensor) const;

 private:
  void cutLongChains(const Tensors& live, int longest_shared);

  Fusion& fusion_;
  std::unordered_set<const TensorView*> contracted_;
  std::deque<Array> arrays_;
  std::unordered_map<const TensorView*, Home> homes_;
  std::vector<Home> output_homes_;
  Indices scratch_bytes_;
  std::unordered_map<const TensorView*, const TensorView*> replacements_;
  std::unordered_set<const TensorView*> cut_;
  size_t budget_ = 0;
  int longest_shared_ = 0;  // of the chains that end in a tensor with several uses
};

// `tensor` without the copies on top of it that change nothing.
const TensorView* withoutCopies(const TensorView* tensor);

}  // namespace tsfuser::segment
