#include "fuser/index/index.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <unordered_map>

#include "fuser/error.h"
#include "fuser/index/polynomial.h"

namespace tsfuser {
namespace {

bool isLeaf(const Index& index) {
  return isKind(index, IndexKind::Symbol) || isKind(index, IndexKind::Variable);
}

// A value for each part of an index that a walk has met. Most indices have few parts, and then nothing is allocated.
template <typename Value>
class PartValues {
 public:
  const Value* find(const Index& part) const {
    for (size_t k = 0; k < count_; ++k) {
      if (first_[k].first == part.node()) {
        return &first_[k].second;
      }
    }
    const auto found = rest_.find(part.node());
    return found == rest_.end() ? nullptr : &found->second;
  }

  Value add(const Index& part, Value value) {
    if (count_ < first_.size()) {
      first_[count_++] = {part.node(), value};
    } else {
      rest_.emplace(part.node(), value);
    }
    return value;
  }

 private:
  std::array<std::pair<const IndexNode*, Value>, 16> first_;
  size_t count_ = 0;
  std::unordered_map<const IndexNode*, Value> rest_;
};

void visitParts(const Index& index, const std::function<void(const Index&)>& visit, PartValues<bool>& seen) {
  if (index.isConstant() || seen.find(index) != nullptr) {
    return;
  }
  seen.add(index, true);
  if (!isLeaf(index)) {
    for (const Index& operand : index.node()->operands) {
      visitParts(operand, visit, seen);
    }
  }
  visit(index);
}

Index substituteParts(const Index& index, const std::function<Index(const Index&)>& replace, PartValues<Index>& known) {
  if (index.isConstant()) {
    return index;
  }
  if (const Index* found = known.find(index)) {
    return *found;
  }
  if (isLeaf(index)) {
    return known.add(index, replace(index));
  }
  const Indices& given = index.node()->operands;
  Indices operands;  // empty until one differs
  for (size_t k = 0; k < given.size(); ++k) {
    if (const Index operand = substituteParts(given[k], replace, known); operand != given[k]) {
      if (operands.empty()) {
        operands = given;
      }
      operands[k] = operand;
    }
  }
  return known.add(index, operands.empty() ? index : rebuild(*index.node(), operands));
}

std::string sumText(const Index& sum) {
  std::vector<std::string> terms;
  for (const Summand& term : termsOf(sum)) {
    std::vector<std::string> factors;
    if (term.coefficient != 1 || term.factors.empty()) {
      factors.push_back(std::to_string(term.coefficient));
    }
    for (const Index& factor : term.factors) {
      factors.push_back(toString(factor));
    }
    terms.push_back(fmt::format("{}", fmt::join(factors, " * ")));
  }
  return fmt::format("({})", fmt::join(terms, " + "));
}

}  // namespace

int64_t Index::constant() const {
  TSFUSER_ASSERT(isConstant(), "{} is not a constant", toString(*this));
  return constant_;
}

bool Index::isHost() const {
  return isConstant() || node_->is_host;
}

int64_t Index::hint() const {
  TSFUSER_ASSERT(isHost(), "{} depends on a coordinate", toString(*this));
  return isConstant() ? constant_ : node_->hint;
}

int64_t Index::lowest() const {
  return isConstant() ? constant_ : node_->lowest;
}

int64_t Index::highest() const {
  return isConstant() ? constant_ : node_->highest;
}

size_t Index::hash() const {
  return isConstant() ? static_cast<size_t>(constant_) * 2 : static_cast<size_t>(node_->id) * 2 + 1;
}

Index product(const Indices& factors) {
  Index result = 1;
  for (const Index& factor : factors) {
    result = result * factor;
  }
  return result;
}

std::vector<int64_t> hintsOf(const Indices& values) {
  std::vector<int64_t> hints;
  std::transform(values.begin(), values.end(), std::back_inserter(hints), std::mem_fn(&Index::hint));
  return hints;
}

bool holds(const Index& condition) {
  const bool answer = condition.hint() != 0;
  if (!condition.isConstant()) {
    condition.node()->context->addGuard(answer ? condition : negation(condition));
  }
  return answer;
}

int64_t specialize(const Index& value) {
  holds(equal(value, value.hint()));
  return value.hint();
}

Indices denseStrides(const Indices& sizes) {
  Indices strides(sizes.size(), 1);
  for (size_t k = sizes.size(); k > 1; --k) {
    strides[k - 2] = strides[k - 1] * sizes[k - 1];
  }
  return strides;
}

Index dot(const Indices& a, const Indices& b) {
  TSFUSER_ASSERT(a.size() == b.size(), "{} coordinates for {} strides", a.size(), b.size());
  std::vector<Summand> terms;
  for (size_t k = 0; k < a.size(); ++k) {
    for (Summand& term : termsOf(a[k] * b[k])) {
      terms.push_back(std::move(term));
    }
  }
  return sumOf(terms);
}

Index flattenCoordinates(const Indices& coordinates, const Indices& sizes) {
  return dot(coordinates, denseStrides(sizes));
}

Indices unflattenPosition(const Index& position, const Indices& sizes) {
  Indices coordinates(sizes.size(), 0);
  // The outermost axis that has more than one element takes what is left, with no remainder.
  size_t outermost = 0;
  while (outermost + 1 < sizes.size() && sizes[outermost] == 1) {
    ++outermost;
  }
  Index rest = position;
  for (size_t k = sizes.size(); k-- > outermost;) {
    coordinates[k] = k == outermost && sizes[k] != 1 ? rest : rest % sizes[k];
    rest = k == outermost ? rest : rest / sizes[k];
  }
  return coordinates;
}

Indices regroupCoordinates(const Indices& coordinates, const Indices& from, const Indices& to) {
  // Each run of axes that holds as many elements on both sides is regrouped on its own.
  Indices result;
  for (size_t taken = 0; result.size() < to.size();) {
    Index position = 0;
    Index have = 1;
    Indices run{to[result.size()]};
    Index need = run[0];
    while (have != need && (taken < from.size() || result.size() + run.size() < to.size())) {
      if (taken < from.size() && (have.hint() <= need.hint() || result.size() + run.size() == to.size())) {
        position = position * from[taken] + coordinates[taken];
        have = have * from[taken++];
      } else {
        need = need * run.emplace_back(to[result.size() + run.size()]);
      }
    }
    const Indices part = unflattenPosition(position, run);
    result.insert(result.end(), part.begin(), part.end());
  }
  return result;
}

void forEachPart(const Index& index, const std::function<void(const Index&)>& visit) {
  PartValues<bool> seen;
  visitParts(index, visit, seen);
}

Index substitute(const Index& index, const std::function<Index(const Index&)>& replace) {
  if (index.isConstant() || isLeaf(index)) {
    return index.isConstant() ? index : replace(index);
  }
  PartValues<Index> known;
  return substituteParts(index, replace, known);
}

void forEachVariable(const Index& index, const std::function<void(const Index&)>& visit) {
  if (isKind(index, IndexKind::Variable)) {
    visit(index);
  } else if (!index.isHost()) {
    forEachPart(index, [&](const Index& part) {
      if (isKind(part, IndexKind::Variable)) {
        visit(part);
      }
    });
  }
}

int64_t hintAt(const Index& index, const std::function<int64_t(const Index&)>& value) {
  if (index.isHost() || isLeaf(index)) {
    return index.isHost() ? index.hint() : value(index);
  }
  std::unordered_map<Index, int64_t> values;
  forEachPart(index, [&](const Index& part) {
    if (part.isHost() || isLeaf(part)) {
      values.emplace(part, hintAt(part, value));
      return;
    }
    const IndexNode& node = *part.node();
    std::vector<int64_t> operands;
    for (const Index& operand : node.operands) {
      operands.push_back(operand.isConstant() ? operand.constant() : values.at(operand));
    }
    values.emplace(part,
                   evaluateNode(node.kind, node.constant, node.coefficients.data(), operands.data(), operands.size()));
  });
  return values.at(index);
}

bool dependsOn(const Index& index, const Index& leaf) {
  bool found = false;
  forEachPart(index, [&](const Index& part) { found = found || part == leaf; });
  return found;
}

std::string toString(const Index& index) {
  if (index.isConstant()) {
    return std::to_string(index.constant());
  }
  const IndexNode& node = *index.node();
  if (isLeaf(index)) {
    return node.name;
  }
  if (node.kind == IndexKind::Sum || node.kind == IndexKind::Product) {
    return sumText(index);
  }
  std::vector<std::string> operands;
  for (const Index& operand : node.operands) {
    operands.push_back(toString(operand));
  }
  switch (node.kind) {
    case IndexKind::Divide:
      return fmt::format("({})", fmt::join(operands, " / "));
    case IndexKind::Remainder:
      return fmt::format("({})", fmt::join(operands, " % "));
    case IndexKind::Min:
      return fmt::format("min({})", fmt::join(operands, ", "));
    case IndexKind::Max:
      return fmt::format("max({})", fmt::join(operands, ", "));
    case IndexKind::IsNegative:
      return fmt::format("({} < 0)", operands[0]);
    case IndexKind::IsZero:
      return fmt::format("({} == 0)", operands[0]);
    default:
      return fmt::format("({})", fmt::join(operands, " && "));
  }
}

}  // namespace tsfuser
