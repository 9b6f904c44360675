#pragma once

// One function for each kind of expression. They promote and broadcast nothing on their own; the other files of this
// folder are written with them.

#include "fuser/ir/fusion.h"
#include "fuser/ir/reduction_identity.h"

namespace tsfuser {

// The axes of a new tensor of `sizes`, with a broadcast for each 1.
Domain newAxes(Fusion& fusion, const Indices& sizes);

TensorView* constant(const Number& value, DataType dtype);

// A tensor of `sizes` whose elements are `function` of their coordinates. With Bool, the function gives a condition.
TensorView* iota(const Indices& sizes, const std::function<Index(const Indices&)>& function,
                 DataType dtype = DataType::Int64);

// Operands have one rank, or rank 0. Along each axis they have one size, or a broadcast of size 1.
TensorView* elementwise(Op op, const Tensors& operands, DataType dtype);
// `tensor` itself if it has that type already.
TensorView* cast(TensorView* tensor, DataType dtype);

// Adds a broadcast axis wherever `new_axes` is true.
TensorView* broadcast(TensorView* tensor, const std::vector<bool>& new_axes);
// Gives `tensor` the shape `sizes` as PyTorch's expand does, adding leading axes if needed.
TensorView* expand(TensorView* tensor, const Indices& sizes);

// Reduces `axes` away with Add, Mul, Max, Min, And or Or, in the tensor's own type, which is not a 16-bit float.
TensorView* reductionOp(Op op, const std::vector<int>& axes, const Number& initial, TensorView* tensor);
// The same, from the op's identity.
TensorView* reduce(Op op, const std::vector<int>& axes, TensorView* tensor);

// `matrix` times each vector along the last axis of `vectors`, which are Float or Double.
TensorView* sparseProduct(std::shared_ptr<const SparseMatrix> matrix, TensorView* vectors);

// A tensor of `sizes` whose elements are those of `source` where `map` points, and 0 where it points nowhere. Give the
// `inverse` if no element is taken twice: its gradient is then another read, and not an atomic accumulation.
TensorView* read(TensorView* source, const Indices& sizes, IndexMap map, std::optional<IndexMap> inverse);
// The same, where `map` also takes the elements of `lookups`. Those are results of checkIndex, and broadcast to `sizes`
// as operands of an elementwise op would.
TensorView* gatherRead(TensorView* source, const Indices& sizes, IndexMap map, const Tensors& lookups);
// `base`, with each element of `values` added where `map` sends it. `lookups` broadcast to the sizes of `values`.
TensorView* accumulate(TensorView* base, TensorView* values, IndexMap map, const Tensors& lookups);
// Asserts on the device that each element of the integer tensor `index` is from 0 to below `extent`.
TensorView* checkIndex(TensorView* index, const Index& extent);

// Stores `values`, which have the type of the input `target`, where `map` sends them in it. Make the result an output.
// Every read of `target` in the Fusion sees it as it was before the call.
TensorView* write(TensorView* target, TensorView* values, IndexMap map);

}  // namespace tsfuser
