#pragma once

// PyTorch's rule for the type of an elementwise result. The ops of this folder and both front ends follow it from here.

#include <vector>

#include "fuser/ir/data_type.h"

namespace tsfuser {

struct OperandType {
  enum class Kind : uint8_t { TensorWithAxes, ZeroDimTensor, Scalar };

  static OperandType ofTensor(DataType dtype, int rank) {
    return {dtype, rank == 0 ? Kind::ZeroDimTensor : Kind::TensorWithAxes};
  }
  // A number, be it a literal or one that is passed at each call.
  static OperandType ofScalar(DataType dtype) { return {dtype, Kind::Scalar}; }

  DataType dtype;
  Kind kind;
};

// As torch.result_type. Tensors with axes decide. Tensors without, and then scalars, count only if they are of a higher
// category: Bool, integer or floating. An integer scalar counts as an Int64, and a floating one as `default_floating`.
DataType resultType(const std::vector<OperandType>& operands, DataType default_floating = DataType::Float);

}  // namespace tsfuser
