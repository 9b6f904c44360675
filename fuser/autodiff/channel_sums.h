#pragma once

#include "fuser/autodiff/gradients.h"

namespace tsfuser {

// Parts of one tensor's gradient that are still to be summed over channels.
//
// A factor that all channels share, such as the spherical harmonics of an edge, often reaches many products through
// views of its own. A sum across threads for each product would cost more than the products do. So the sums stay open
// on their way back through those views, and the terms that meet are added up first.
class ChannelSums {
 public:
  bool isEmpty() const { return sums_.empty(); }
  // `terms` has the sizes of the tensor, but for its channels along `axis`.
  void add(TensorView* terms, int axis);
  // Null if it is empty.
  TensorView* total() const;

  // The operand that `tensor` only rearranges or scales, so that its open sums can become that operand's. Or null.
  static const TensorView* operandToPassTo(const TensorView& tensor, const TensorSet& needing_gradients);
  void passOn(const TensorView& tensor, ChannelSums& into);

 private:
  struct Sum {
    TensorView* terms;  // with the channels along one more axis, which is the last
    // The last stored tensor that they need. Terms that can be computed at different times are kept apart, or else the
    // operands of every layer would stay alive until the last one.
    const TensorView* stage;
  };

  void merge(const Sum& sum);

  std::vector<Sum> sums_;
};

}  // namespace tsfuser
