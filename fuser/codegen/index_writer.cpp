#include "fuser/codegen/index_writer.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "fuser/error.h"
#include "fuser/index/polynomial.h"

namespace tsfuser::codegen {
namespace {

bool isDisjunction(const Index& index) {
  return isKind(index, IndexKind::IsZero) && isKind(index.node()->operands[0], IndexKind::All);
}

}  // namespace

const std::string& IndexWriter::declare(const Index& variable, const char* prefix) {
  return variables_[variable] = fmt::format("{}{}", prefix, counts_[prefix]++);
}

void IndexWriter::closeScope() {
  named_.resize(scopes_.back());
  scopes_.pop_back();
}

std::string IndexWriter::parameter(Parameter::Kind kind, const Index& value) {
  const bool is_divisor = kind == Parameter::Kind::Divisor;
  const auto found = std::find_if(parameters_.begin(), parameters_.end(), [&](const Declared& declared) {
    return declared.parameter.kind == kind && declared.parameter.value == value;
  });
  std::string name = fmt::format("{}{}", is_divisor ? 'd' : 'n', found - parameters_.begin());
  if (found == parameters_.end()) {
    parameters_.push_back({{kind, 0, value}, fmt::format("{} {}", is_divisor ? "Divisor" : type(), name)});
  }
  return name;
}

std::string IndexWriter::typed(const Index& index) {
  return type_ == DataType::Int32 ? text(index) : fmt::format("int64_t({})", text(index));
}

std::string IndexWriter::factor(const Index& index) {
  const bool binds_loosely = isKind(index, IndexKind::Sum) || isKind(index, IndexKind::IsNegative) ||
                             isKind(index, IndexKind::IsZero) || isKind(index, IndexKind::All);
  return binds_loosely && !index.isHost() ? "(" + text(index) + ")" : text(index);
}

std::string IndexWriter::sum(const Index& index) {
  std::vector<HostMultiple> parts = hostMultiples(index);
  std::stable_partition(parts.begin(), parts.end(), [](const HostMultiple& part) { return part.monomial != 1; });
  std::string result;
  for (const auto& [scale, monomial] : parts) {
    const bool is_negative = scale.isConstant() && scale.constant() < 0;
    std::vector<std::string> factors;
    if ((scale != 1 && scale != -1) || monomial == 1) {
      factors.push_back(text(is_negative ? -scale : scale));
    }
    const std::vector<Summand> terms = termsOf(monomial);
    for (const Index& each : terms[0].factors) {
      factors.push_back(factor(each));
    }
    const char* sign = result.empty() ? (is_negative ? "-" : "") : (is_negative ? " - " : " + ");
    result += fmt::format("{}{}", sign, fmt::join(factors, " * "));
  }
  return result;
}

// Spells `difference < 0` or `difference == 0` the way a person would, as in `i < n`. Negative terms, and terms that
// the host works out, go to the right side.
std::string IndexWriter::comparison(const Index& difference, const char* relation) {
  Index left = 0;
  Index right = 0;
  for (const auto& [scale, monomial] : hostMultiples(difference)) {
    if (monomial == 1 || scale.highest() < 0) {
      right = right - scale * monomial;
    } else {
      left = left + scale * monomial;
    }
  }
  if (left == 0) {
    const Index known = substitute(right, [](const Index& leaf) { return leaf.isHost() ? leaf : 0; });
    left = -known;
    right = right - known;
  }
  const std::string first = text(left);
  return fmt::format("{} {} {}", isKind(left, IndexKind::Sum) ? first : factor(left), relation,
                     isKind(right, IndexKind::Sum) ? text(right) : factor(right));
}

std::string IndexWriter::joined(const Indices& conditions, const char* connective) {
  std::vector<std::string> parts;
  std::transform(conditions.begin(), conditions.end(), std::back_inserter(parts),
                 [&](const Index& part) { return isDisjunction(part) ? factor(part) : text(part); });
  return fmt::format("{}", fmt::join(parts, connective));
}

std::string IndexWriter::division(const Index& index) {
  const Index& a = index.node()->operands[0];
  const Index& b = index.node()->operands[1];
  out_.include("index.cuh");
  const std::string dividend = named(a);
  const bool is_plain = a.lowest() >= 0 && b.lowest() > 0;
  const bool is_prepared = is_plain && b.isHost() && !b.isConstant() && type_ == DataType::Int32;
  const std::string divisor = is_prepared ? parameter(Parameter::Kind::Divisor, b) : typed(b);
  std::string quotient = is_plain ? fmt::format("divide({}, {})", dividend, divisor)
                                  : fmt::format("divideDown<{}>({}, {})", type(), dividend, divisor);
  if (isKind(index, IndexKind::Divide)) {
    return quotient;
  }
  const std::string rest = fmt::format("{} - {} * {}", dividend, quotient, factor(b));
  return b.lowest() > 0 ? rest : fmt::format("{} == 0 ? 0 : {}", factor(b), rest);
}

std::string IndexWriter::named(const Index& index) {
  if (index.isHost() || isKind(index, IndexKind::Variable)) {
    return index.isConstant() ? typed(index) : text(index);
  }
  const auto found = std::find_if(named_.begin(), named_.end(), [&](const auto& pair) { return pair.first == index; });
  if (found != named_.end()) {
    return found->second;
  }
  const IndexNode& node = *index.node();
  std::string value;
  if (node.kind == IndexKind::Divide || node.kind == IndexKind::Remainder) {
    value = division(index);
  } else if (node.kind == IndexKind::Min || node.kind == IndexKind::Max) {
    const std::string a = named(node.operands[0]);
    const char* form = type_ == DataType::Int32 ? "choose({0} {2} {1}, {0}, {1})" : "{0} {2} {1} ? {0} : {1}";
    value = fmt::format(fmt::runtime(form), a, named(node.operands[1]), node.kind == IndexKind::Min ? '<' : '>');
  } else {
    value = text(index);
  }
  named_.emplace_back(index, fmt::format("j{}", counts_["j"]++));
  out_.line(fmt::format("const {} {} = {};", type(), named_.back().second, value));
  return named_.back().second;
}

std::string IndexWriter::text(const Index& index) {
  if (index.isConstant()) {
    const int64_t value = index.constant();
    return value == std::numeric_limits<int64_t>::min() ? fmt::format("({} - 1)", value + 1) : std::to_string(value);
  }
  if (index.isHost()) {
    return parameter(Parameter::Kind::Integer, index);
  }
  const IndexNode& node = *index.node();
  switch (node.kind) {
    case IndexKind::Variable:
      TSFUSER_ASSERT(variables_.count(index) != 0, "the variable {} belongs to no loop", node.name);
      used_.insert(index);
      return variables_.at(index);
    case IndexKind::Sum:
    case IndexKind::Product:
      return sum(index);
    case IndexKind::IsNegative:
      return comparison(node.operands[0], "<");
    case IndexKind::IsZero:
      if (isDisjunction(index)) {
        Indices choices = node.operands[0].node()->operands;
        std::transform(choices.begin(), choices.end(), choices.begin(), negation);
        return joined(choices, " || ");
      }
      return comparison(node.operands[0], "==");
    case IndexKind::All:
      return joined(node.operands, " && ");
    default:
      return named(index);
  }
}

}  // namespace tsfuser::codegen
