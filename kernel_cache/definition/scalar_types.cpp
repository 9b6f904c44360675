#include <algorithm>
#include <array>

#include "fuser/error.h"
#include "kernel_cache/definition.h"

namespace tsfuser {
namespace {

using TypePair = std::pair<DataType, c10::ScalarType>;

constexpr std::array<TypePair, 10> kTypes{{{DataType::Bool, c10::kBool},
                                           {DataType::UInt8, c10::kByte},
                                           {DataType::Int8, c10::kChar},
                                           {DataType::Int16, c10::kShort},
                                           {DataType::Int32, c10::kInt},
                                           {DataType::Int64, c10::kLong},
                                           {DataType::Half, c10::kHalf},
                                           {DataType::BFloat16, c10::kBFloat16},
                                           {DataType::Float, c10::kFloat},
                                           {DataType::Double, c10::kDouble}}};

}  // namespace

DataType toDataType(c10::ScalarType type) {
  const auto* found = std::find_if(kTypes.begin(), kTypes.end(), [&](const TypePair& x) { return x.second == type; });
  TSFUSER_SUPPORT(found != kTypes.end(), "there are no kernels for dtype {}", c10::toString(type));
  return found->first;
}

c10::ScalarType toScalarType(DataType type) {
  const auto* found = std::find_if(kTypes.begin(), kTypes.end(), [&](const TypePair& x) { return x.first == type; });
  TSFUSER_ASSERT(found != kTypes.end(), "PyTorch has no dtype for {}", typeName(type));
  return found->second;
}

}  // namespace tsfuser
