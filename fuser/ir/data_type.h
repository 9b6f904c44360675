#pragma once

#include <cstdint>
#include <variant>

namespace tsfuser {

enum class DataType : uint8_t { Bool, UInt8, Int8, Int16, Int32, Int64, Half, BFloat16, Float, Double };

// A literal. It takes its type from the tensor that holds it.
using Number = std::variant<bool, int64_t, double>;
// Whether either can stand for the other. NaN is the same as NaN, and 0 is not the same as -0.
bool isSameNumber(const Number& a, const Number& b);

int64_t sizeOf(DataType type);
bool isFloating(DataType type);
bool isIntegral(DataType type);  // Bool is not
bool is16BitFloat(DataType type);

// The type in which arithmetic on `type` is done: Float for the 16-bit floats, otherwise `type` itself.
DataType computeType(DataType type);

// The smallest type that holds both, as PyTorch promotes two tensors of rank one or more.
DataType promoteTypes(DataType a, DataType b);

// The least and greatest values; the infinities for floating types.
Number lowestValue(DataType type);
Number highestValue(DataType type);

// `number` as a C cast to `type` would leave it. 16-bit floats keep the digits of a Float.
Number convertNumber(const Number& number, DataType type);

// The type's name in CUDA source and in the printed IR.
const char* typeName(DataType type);

}  // namespace tsfuser
