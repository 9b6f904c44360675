#include "fuser/index/index_context.h"

#include <algorithm>

#include "fuser/error.h"
#include "fuser/index/bounds.h"

namespace tsfuser {
namespace {

// Guards are evaluated on sizes that they go on to refuse, so overflow must not be undefined.
int64_t wrappingProduct(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

int64_t wrappingSum(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

int64_t floorDivide(int64_t a, int64_t b) {
  if (b == 0 || b == -1) {
    return wrappingProduct(a, b);
  }
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

int64_t floorRemainder(int64_t a, int64_t b) {
  if (b == 0 || b == -1) {
    return 0;
  }
  const int64_t truncated = a % b;
  return truncated != 0 && (truncated < 0) != (b < 0) ? truncated + b : truncated;
}

}  // namespace

int64_t evaluateNode(IndexKind kind, int64_t constant, const int64_t* coefficients, const int64_t* operands,
                     size_t count) {
  int64_t result = kind == IndexKind::Sum ? constant : 1;
  switch (kind) {
    case IndexKind::Sum:
      for (size_t k = 0; k < count; ++k) {
        result = wrappingSum(result, wrappingProduct(coefficients[k], operands[k]));
      }
      return result;
    case IndexKind::Product:
      for (size_t k = 0; k < count; ++k) {
        result = wrappingProduct(result, operands[k]);
      }
      return result;
    case IndexKind::Divide:
      return floorDivide(operands[0], operands[1]);
    case IndexKind::Remainder:
      return floorRemainder(operands[0], operands[1]);
    case IndexKind::Min:
      return std::min(operands[0], operands[1]);
    case IndexKind::Max:
      return std::max(operands[0], operands[1]);
    case IndexKind::IsNegative:
      return operands[0] < 0 ? 1 : 0;
    case IndexKind::IsZero:
      return operands[0] == 0 ? 1 : 0;
    case IndexKind::All:
      return std::count(operands, operands + count, 0) == 0 ? 1 : 0;
    case IndexKind::Symbol:
    case IndexKind::Variable:
      break;
  }
  throw InternalError("tsfuser internal error: a symbol or variable has no operands to evaluate");
}

size_t IndexContext::Hash::operator()(const IndexNode* node) const {
  size_t hash = static_cast<size_t>(node->kind) + 31 * static_cast<size_t>(node->constant);
  for (const Index& operand : node->operands) {
    hash = hash * 1000003 + operand.hash();
  }
  for (const int64_t coefficient : node->coefficients) {
    hash = hash * 1000003 + static_cast<size_t>(coefficient);
  }
  return hash;
}

bool IndexContext::Equal::operator()(const IndexNode* a, const IndexNode* b) const {
  return a->kind == b->kind && a->constant == b->constant && a->operands == b->operands &&
         a->coefficients == b->coefficients;
}

IndexNode& IndexContext::add(IndexNode node) {
  node.context = this;
  node.id = static_cast<int64_t>(nodes_.size());
  return nodes_.emplace_back(std::move(node));
}

Index IndexContext::symbol(int64_t hint, int64_t lowest) {
  IndexNode node;
  node.kind = IndexKind::Symbol;
  node.hint = hint;
  node.lowest = lowest;
  node.name = fmt::format("n{}", symbols_++);
  return Index(&add(std::move(node)));
}

Index IndexContext::declaredSize(int64_t hint) {
  const Index size = symbol(hint, 0);
  nodes_.back().is_example = true;
  return size;
}

Index IndexContext::variable(const Index& extent) {
  if (extent.highest() <= 1) {
    return 0;
  }
  IndexNode node;
  node.kind = IndexKind::Variable;
  node.operands = {extent};
  node.is_host = false;
  node.name = fmt::format("i{}", variables_++);
  computeRange(node);
  return Index(&add(std::move(node)));
}

void IndexContext::addGuard(const Index& condition) {
  if (!condition.isConstant() && guarded_.insert(condition).second) {
    guards_.push_back(condition);
  }
}

void IndexContext::notePositive(const Index& value) {
  TSFUSER_ASSERT(holds(value > 0), "{} is not positive", toString(value));
  if (value.lowest() < 1) {
    nodes_[value.node()->id].lowest = 1;
    answers_.clear();  // some may now be simpler
  }
}

Index IndexContext::remember(Index (*make)(const Index&, const Index&), const Index& a, const Index& b) {
  const Question question(make, a, b);
  const auto found = answers_.find(question);
  if (found != answers_.end()) {
    return found->second;
  }
  const Index answer = make(a, b);
  return answers_[question] = answer;
}

Index IndexContext::intern(IndexNode node) {
  if (const auto found = interned_.find(&node); found != interned_.end()) {
    return Index(*found);
  }
  computeRange(node);
  if (node.lowest == node.highest) {
    return node.lowest;
  }
  node.is_host = std::all_of(node.operands.begin(), node.operands.end(), [](const Index& x) { return x.isHost(); });
  if (node.is_host) {
    std::vector<int64_t> hints;
    std::transform(node.operands.begin(), node.operands.end(), std::back_inserter(hints),
                   [](const Index& x) { return x.hint(); });
    node.hint = evaluateNode(node.kind, node.constant, node.coefficients.data(), hints.data(), hints.size());
  }
  return Index(*interned_.insert(&add(std::move(node))).first);
}

}  // namespace tsfuser
