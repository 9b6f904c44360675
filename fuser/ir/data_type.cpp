#include "fuser/ir/data_type.h"

#include <cmath>
#include <limits>

#include "fuser/error.h"

namespace tsfuser {
namespace {

struct TypeFacts {
  const char* name;
  int64_t size;
  bool is_floating;
};

TypeFacts factsOf(DataType type) {
  switch (type) {
    case DataType::Bool:
      return {"bool", 1, false};
    case DataType::UInt8:
      return {"uint8_t", 1, false};
    case DataType::Int8:
      return {"int8_t", 1, false};
    case DataType::Int16:
      return {"int16_t", 2, false};
    case DataType::Int32:
      return {"int32_t", 4, false};
    case DataType::Int64:
      return {"int64_t", 8, false};
    case DataType::Half:
      return {"Half", 2, true};
    case DataType::BFloat16:
      return {"BFloat16", 2, true};
    case DataType::Float:
      return {"float", 4, true};
    case DataType::Double:
      return {"double", 8, true};
  }
  throw UserError("there is no such data type");
}

int64_t toInteger(const Number& number) {
  if (const double* real = std::get_if<double>(&number)) {
    // Out of range a C cast is undefined; a GPU saturates.
    constexpr double kLimit = 9223372036854775808.0;
    if (!(std::abs(*real) < kLimit)) {
      return *real > 0 ? std::numeric_limits<int64_t>::max() : std::numeric_limits<int64_t>::min();
    }
  }
  return std::visit([](auto value) { return static_cast<int64_t>(value); }, number);
}

}  // namespace

bool isSameNumber(const Number& a, const Number& b) {
  const double* x = std::get_if<double>(&a);
  const double* y = std::get_if<double>(&b);
  if (x == nullptr || y == nullptr) {
    return a == b;
  }
  return (*x == *y || (std::isnan(*x) && std::isnan(*y))) && std::signbit(*x) == std::signbit(*y);
}

int64_t sizeOf(DataType type) {
  return factsOf(type).size;
}

const char* typeName(DataType type) {
  return factsOf(type).name;
}

bool isFloating(DataType type) {
  return factsOf(type).is_floating;
}

bool isIntegral(DataType type) {
  return type != DataType::Bool && !isFloating(type);
}

bool is16BitFloat(DataType type) {
  return type == DataType::Half || type == DataType::BFloat16;
}

DataType computeType(DataType type) {
  return is16BitFloat(type) ? DataType::Float : type;
}

DataType promoteTypes(DataType a, DataType b) {
  if (a == b || b == DataType::Bool) {
    return a;
  }
  if (a == DataType::Bool) {
    return b;
  }
  if (isFloating(a) != isFloating(b)) {
    return isFloating(a) ? a : b;
  }
  if (sizeOf(a) != sizeOf(b)) {
    return sizeOf(a) > sizeOf(b) ? a : b;
  }
  // Neither holds the other: they are the two 16-bit floats, or the signed and the unsigned byte.
  return isFloating(a) ? DataType::Float : DataType::Int16;
}

Number highestValue(DataType type) {
  if (isFloating(type)) {
    return std::numeric_limits<double>::infinity();
  }
  if (type == DataType::Bool) {
    return true;
  }
  return type == DataType::UInt8 ? int64_t{255} : std::numeric_limits<int64_t>::max() >> (64 - 8 * sizeOf(type));
}

Number lowestValue(DataType type) {
  if (isFloating(type)) {
    return -std::numeric_limits<double>::infinity();
  }
  if (type == DataType::Bool) {
    return false;
  }
  return type == DataType::UInt8 ? int64_t{0} : -std::get<int64_t>(highestValue(type)) - 1;
}

Number convertNumber(const Number& number, DataType type) {
  switch (type) {
    case DataType::Bool:
      return std::visit([](auto value) { return value != 0; }, number);
    case DataType::UInt8:
      return int64_t{static_cast<uint8_t>(toInteger(number))};
    case DataType::Int8:
      return int64_t{static_cast<int8_t>(toInteger(number))};
    case DataType::Int16:
      return int64_t{static_cast<int16_t>(toInteger(number))};
    case DataType::Int32:
      return int64_t{static_cast<int32_t>(toInteger(number))};
    case DataType::Int64:
      return toInteger(number);
    case DataType::Double:
      return std::visit([](auto value) { return static_cast<double>(value); }, number);
    default:
      return std::visit([](auto value) { return double{static_cast<float>(value)}; }, number);
  }
}

}  // namespace tsfuser
