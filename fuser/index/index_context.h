#pragma once

#include <deque>
#include <limits>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "fuser/index/index.h"

namespace tsfuser {

class IndexContext;

enum class IndexKind : uint8_t {
  Symbol,    // known to the host at each call
  Variable,  // a coordinate from 0 to below operands[0]
  Sum,       // constant + coefficients . operands; no operand is a Sum
  Product,   // no operand is a Sum or a Product
  Divide,
  Remainder,
  Min,
  Max,
  IsNegative,
  IsZero,
  All,
};

constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

struct IndexNode {
  IndexKind kind = IndexKind::Sum;
  Indices operands;
  std::vector<int64_t> coefficients;
  int64_t constant = 0;

  IndexContext* context = nullptr;
  int64_t id = 0;  // the order of creation, which orders terms and factors
  int64_t lowest = -kUnbounded;
  int64_t highest = kUnbounded;
  bool is_host = true;
  bool is_example = false;  // of a symbol whose hint is made up
  int64_t hint = 0;
  std::string name;  // of a symbol or variable
};

// The value of a node other than a leaf, given its operands' values.
int64_t evaluateNode(IndexKind kind, int64_t constant, const int64_t* coefficients, const int64_t* operands,
                     size_t count);

// Owns index expressions, and the guards recorded while they were inspected.
class IndexContext {
 public:
  IndexContext() = default;
  IndexContext(const IndexContext&) = delete;
  IndexContext& operator=(const IndexContext&) = delete;

  // A host integer that is `hint` now, and never below `lowest`.
  Index symbol(int64_t hint, int64_t lowest = -kUnbounded);
  // A size that a hand-built Fusion declares. It has no inputs at hand, so `hint` is only an example.
  Index declaredSize(int64_t hint);
  // A coordinate along an axis of `extent`; the constant 0 if that is 1.
  Index variable(const Index& extent);

  // Conditions that were true for the hints, and that later inputs must meet.
  const Indices& guards() const { return guards_; }
  void addGuard(const Index& condition);
  bool isGuarded(const Index& condition) const { return guarded_.count(condition) != 0; }
  // Guards that the host expression `value` is positive, as it is now, and lets the simplifier rely on that.
  void notePositive(const Index& value);

  // The one node equal to `node`. The simplifying operators are its only callers.
  Index intern(IndexNode node);

  // What `make` gives for a function of two indices, worked out once. Every tensor of a kernel asks the same questions.
  Index remember(Index (*make)(const Index&, const Index&), const Index& a, const Index& b);

 private:
  using Question = std::tuple<Index (*)(const Index&, const Index&), Index, Index>;
  struct QuestionHash {
    size_t operator()(const Question& question) const {
      return std::get<1>(question).hash() * 1000003 + std::get<2>(question).hash();
    }
  };
  struct Hash {
    size_t operator()(const IndexNode* node) const;
  };
  struct Equal {
    bool operator()(const IndexNode* a, const IndexNode* b) const;
  };

  IndexNode& add(IndexNode node);

  std::deque<IndexNode> nodes_;
  std::unordered_set<const IndexNode*, Hash, Equal> interned_;
  std::unordered_map<Question, Index, QuestionHash> answers_;
  Indices guards_;
  std::unordered_set<Index> guarded_;
  int64_t symbols_ = 0;
  int64_t variables_ = 0;
};

// `make(a, b)`, remembered by their context if they have one.
inline Index remembered(Index (*make)(const Index&, const Index&), const Index& a, const Index& b) {
  const IndexNode* node = a.isConstant() ? b.node() : a.node();
  return node == nullptr ? make(a, b) : node->context->remember(make, a, b);
}

inline bool isKind(const Index& index, IndexKind kind) {
  return !index.isConstant() && index.node()->kind == kind;
}

// Whether `index` is a quotient or a remainder.
inline bool isDivision(const Index& index) {
  return isKind(index, IndexKind::Divide) || isKind(index, IndexKind::Remainder);
}

}  // namespace tsfuser
