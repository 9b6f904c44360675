#include "fuser/archive/records.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <cstring>

#include "fuser/error.h"
#include "fuser/index/polynomial.h"

namespace tsfuser::archive {
namespace {

// An index starts with one of these, or else with the number of an earlier one.
constexpr int64_t kConstant = -1;
constexpr int64_t kNewNode = -2;

}  // namespace

Writer::Writer(const Indices& symbols, bool exact_hints) : exact_hints_(exact_hints), symbols_(symbols) {
  for (const Index& symbol : symbols) {
    numbers_.emplace(symbol, numbers_.size());
  }
}

void Writer::writeInteger(int64_t value) {
  const fmt::format_int digits(value);
  text_.append(digits.data(), digits.size()).push_back(' ');
}

void Writer::writeOne(double value) {
  int64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(bits));
  writeInteger(bits);
}

void Writer::writeOne(const std::string& value) {
  writeOne(value.size());
  text_ += value;
}

void Writer::writeOne(const Index& index) {
  if (index.isConstant()) {
    return write(kConstant, index.constant());
  }
  if (const auto known = numbers_.find(index); known != numbers_.end()) {
    return write(known->second);
  }
  const IndexNode& node = *index.node();
  write(kNewNode, node.kind, node.constant, node.coefficients, node.operands);
  if (node.kind == IndexKind::Symbol) {
    const int64_t magnitude = node.hint > 0 ? std::ilogb(static_cast<double>(node.hint)) + 1 : node.hint;
    write(node.lowest, node.highest, node.is_example, exact_hints_ ? node.hint : magnitude);
    symbols_.push_back(index);
  }
  numbers_.emplace(index, numbers_.size());
}

int64_t Reader::integer() {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text_.data(), text_.data() + text_.size(), value);
  TSFUSER_ASSERT(error == std::errc(), "a record ends early");
  text_ = text_.substr(end - text_.data() + 1);
  return value;
}

void Reader::readOne(std::string& value) {
  const auto size = static_cast<size_t>(integer());
  value = text_.substr(0, size);
  text_ = text_.substr(size);
}

void Reader::readOne(Index& index) {
  const int64_t start = integer();
  if (start != kNewNode) {
    index = start == kConstant ? Index(integer()) : indices_.at(start);
    return;
  }
  IndexNode node;
  read(node.kind, node.constant, node.coefficients, node.operands);
  TSFUSER_ASSERT(node.kind != IndexKind::Symbol && node.kind != IndexKind::Variable, "a record has an unknown leaf");
  index = indices_.emplace_back(rebuild(node, node.operands));
}

}  // namespace tsfuser::archive
