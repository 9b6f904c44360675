#include <algorithm>
#include <array>

#include "fuser/error.h"
#include "kernel_cache/definition.h"

namespace tsfuser {
namespace {

// In the order of DataType.
constexpr std::array kScalarTypes = {c10::kBool, c10::kByte, c10::kChar,     c10::kShort, c10::kInt,
                                     c10::kLong, c10::kHalf, c10::kBFloat16, c10::kFloat, c10::kDouble};

}  // namespace

DataType toDataType(c10::ScalarType type) {
  const auto* found = std::find(kScalarTypes.begin(), kScalarTypes.end(), type);
  TSFUSER_SUPPORT(found != kScalarTypes.end(), "there are no kernels for dtype {}", c10::toString(type));
  return static_cast<DataType>(found - kScalarTypes.begin());
}

c10::ScalarType toScalarType(DataType type) {
  return kScalarTypes.at(static_cast<size_t>(type));
}

}  // namespace tsfuser
