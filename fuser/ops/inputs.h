#pragma once

// Tensors to pass to Fusion::addInput.

#include "fuser/ir/fusion.h"

namespace tsfuser {

// A size of -1 is known only at run time, and a size of 1 is a broadcast. `contiguity` has a flag for each axis, and
// nullopt on the broadcasts; nullopt on an axis of another size makes that an expanded broadcast.
TensorView* makeTensor(const std::vector<int64_t>& sizes, const Contiguity& contiguity,
                       DataType dtype = DataType::Float);
// Any strides.
TensorView* makeConcreteTensor(const std::vector<int64_t>& sizes, DataType dtype = DataType::Float);
// Any sizes and strides.
TensorView* makeSymbolicTensor(int rank, DataType dtype = DataType::Float);
// Any sizes, dense and row-major.
TensorView* makeContiguousTensor(int rank, DataType dtype = DataType::Float);
// A number that is passed at each call.
TensorView* makeScalar(DataType dtype = DataType::Float);

// An axis is a broadcast where `layout.contiguity` is nullopt.
TensorView* makeStridedTensor(const Indices& sizes, Layout layout, DataType dtype);

}  // namespace tsfuser
