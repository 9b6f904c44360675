#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <limits>

#include "fuser/ops/primitive_table.h"

namespace tsfuser {

namespace {

std::string parenthesizeNegative(const std::string& text) {
  return text.front() == '-' ? "(" + text + ")" : text;
}

// fmt gives the fewest digits that read back exactly, in any locale.
template <typename Real, typename Bits>
std::string spellReal(Real value, const char* suffix, const char* from_bits) {
  if (!std::isfinite(value)) {
    const Real canonical = std::isnan(value) ? std::numeric_limits<Real>::quiet_NaN() : value;
    Bits bits = 0;
    std::memcpy(&bits, &canonical, sizeof(bits));
    return fmt::format("{}({:#x}u)", from_bits, bits);
  }
  const std::string digits = fmt::format("{}", value);
  return parenthesizeNegative(digits + (digits.find_first_of(".e") == std::string::npos ? ".0" : "") + suffix);
}

std::string spellInteger(int64_t value, DataType dtype) {
  const char* suffix = dtype == DataType::Int64 ? "LL" : "";
  if (sizeOf(dtype) < sizeOf(DataType::Int32)) {
    return fmt::format("(({}){})", typeName(dtype), value);
  }
  // The least value has no literal of its own type.
  if (value == std::get<int64_t>(lowestValue(dtype))) {
    return fmt::format("({}{} - 1)", value + 1, suffix);
  }
  return parenthesizeNegative(fmt::format("{}{}", value, suffix));
}

}  // namespace

std::string spellNumber(const Number& number, DataType dtype) {
  const Number value = convertNumber(number, dtype);
  if (dtype == DataType::Bool) {
    return std::get<bool>(value) ? "true" : "false";
  }
  if (isIntegral(dtype)) {
    return spellInteger(std::get<int64_t>(value), dtype);
  }
  if (dtype == DataType::Double) {
    return spellReal<double, uint64_t>(std::get<double>(value), "", "doubleFromBits");
  }
  const std::string text =
      spellReal<float, uint32_t>(static_cast<float>(std::get<double>(value)), "f", "floatFromBits");
  return dtype == DataType::Float ? text : fmt::format("to{}({})", typeName(dtype), text);
}

}  // namespace tsfuser
