#pragma once

// Whether a matrix product becomes generated code or a library step.

#include <vector>

#include "fuser/device_properties.h"
#include "fuser/index/index.h"
#include "fuser/ir/data_type.h"

namespace tsfuser::cost {

// `batch` products of a [rows, inner] and an [inner, columns] matrix. A factor that the whole batch shares makes one
// product, with more rows or more columns.
struct ProductSizes {
  Index batch;
  Index rows;
  Index inner;
  Index columns;
};

// Whether a sum of elementwise products beats a library step, for factors that are stored as `dtype`.
//
// It does where its arithmetic hides behind the memory traffic that a library needs too: it is then no slower, and it
// fuses with its neighbours. That test is symmetric in rows, inner and columns, so it also holds for the two products
// that make the gradients. A size that may change is taken to be long, so the answer needs no guard.
bool isWorthInlining(const ProductSizes& sizes, DataType dtype);

// Whether a library step with so many `results`, each a sum of `inner` terms, is so small that the host's time for a
// call of cuBLAS matters more than the quality of its kernel. Such products share the launches of a simpler kernel.
bool isSmallProduct(double results, int64_t inner, const DeviceProperties& device);

// A linear layer over at most this many rows only has to read its weight, and shares the launches of a kernel for that.
int64_t mostFewRows(DataType dtype);

// Whether library steps with one left factor are faster as one product, for which their right factors are copied.
bool isWorthJoining(const std::vector<ProductSizes>& products, DataType dtype, const DeviceProperties& device);

}  // namespace tsfuser::cost
