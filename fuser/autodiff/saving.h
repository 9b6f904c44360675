#pragma once

#include "fuser/autodiff/gradients.h"
#include "fuser/autodiff/lifetime.h"

namespace tsfuser {

// The lifetime of each input of a forward Fusion that is in memory, and of each output.
using TensorLifetimes = std::unordered_map<const TensorView*, Lifetime>;

// The cheapest way to hand one of forward's tensors to backward.
struct Saving {
  // The input or output that holds its values. Null if forward must store them in a further output.
  TensorView* holder = nullptr;
  // The type that they are saved in. It is a 16-bit float for a Float that eager holds as one.
  DataType dtype = DataType::Float;
  // Whether that loses digits. Forward must then use the rounded values too, so that both passes agree.
  bool rounds = false;
  double cost = 0;
};

// Has an entry for each of the savableTensors of `outputs` but a checked index. An output of `forward`
// is a Copy of the tensor that it holds.
std::unordered_map<const TensorView*, Saving> findSavings(const Fusion& forward, const Tensors& outputs,
                                                          const TensorLifetimes& lifetimes);

// What `roots` need, and the other results of the library steps among that, each after its operands.
Tensors savableTensors(const Tensors& roots);

}  // namespace tsfuser
