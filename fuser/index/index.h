#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace tsfuser {

struct IndexNode;

// An integer expression: a size, a stride, a coordinate, an address, or a condition (0 or 1).
//
// Expressions are simplified as they are made and interned in an IndexContext, so `==` tells whether two are the same
// expression. Ask `holds(equal(a, b))` whether they have the same value. Constants belong to no context.
class Index {
 public:
  Index(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor): integers are indices
  Index(int constant) : constant_(constant) {}          // NOLINT(google-explicit-constructor)
  explicit Index(const IndexNode* node) : node_(node) {}

  bool isConstant() const { return node_ == nullptr; }
  int64_t constant() const;
  // Null for a constant.
  const IndexNode* node() const { return node_; }

  // True when no coordinate enters it, so that the host can work it out before the launch.
  bool isHost() const;
  // Its value for the inputs at hand. A decision made on a hint must stay right, if slower, for any other value.
  int64_t hint() const;
  // Bounds that hold for every value of its symbols and variables.
  int64_t lowest() const;
  int64_t highest() const;

  bool operator==(const Index& other) const { return node_ == other.node_ && constant_ == other.constant_; }
  bool operator!=(const Index& other) const { return !(*this == other); }
  size_t hash() const;

 private:
  const IndexNode* node_ = nullptr;
  int64_t constant_ = 0;
};

using Indices = std::vector<Index>;

Index operator+(const Index& a, const Index& b);
Index operator-(const Index& a, const Index& b);
Index operator-(const Index& a);
Index operator*(const Index& a, const Index& b);
// Division rounds down and the remainder has the divisor's sign, as in Python. Both give 0 for a divisor of 0.
Index operator/(const Index& a, const Index& b);
Index operator%(const Index& a, const Index& b);
Index ceilDiv(const Index& a, const Index& b);
Index minOf(const Index& a, const Index& b);
Index maxOf(const Index& a, const Index& b);
Index product(const Indices& factors);

Index operator<(const Index& a, const Index& b);
Index operator<=(const Index& a, const Index& b);
Index operator>(const Index& a, const Index& b);
Index operator>=(const Index& a, const Index& b);
Index equal(const Index& a, const Index& b);
Index allOf(const Indices& conditions);
Index anyOf(const Indices& conditions);
Index negation(const Index& condition);

// The values of host expressions for the inputs at hand. No guard is recorded.
std::vector<int64_t> hintsOf(const Indices& values);
// Whether a host condition is true for the inputs at hand. The answer is recorded as a guard, so whatever was built on
// it is used only for inputs that give the same answer.
bool holds(const Index& condition);
// The value of a host expression, guarded to stay so.
int64_t specialize(const Index& value);

// The row-major position of `coordinates` among `sizes`, and the reverse.
Index flattenCoordinates(const Indices& coordinates, const Indices& sizes);
Indices unflattenPosition(const Index& position, const Indices& sizes);
// The coordinates among `to` of the row-major position that `coordinates` have among `from`. Both hold as many
// elements.
Indices regroupCoordinates(const Indices& coordinates, const Indices& from, const Indices& to);
// Row-major strides.
Indices denseStrides(const Indices& sizes);
Index dot(const Indices& a, const Indices& b);

// Rebuilds `index` with each symbol and variable passed through `replace`.
Index substitute(const Index& index, const std::function<Index(const Index&)>& replace);
// Calls `visit` once on each distinct subexpression that is not a constant, operands first.
void forEachPart(const Index& index, const std::function<void(const Index&)>& visit);
// Calls `visit` once on each variable that enters `index`.
void forEachVariable(const Index& index, const std::function<void(const Index&)>& visit);
// The value of `index` for the inputs at hand, with `value` giving that of each variable.
int64_t hintAt(const Index& index, const std::function<int64_t(const Index&)>& value);
// Whether a variable or symbol enters `index`.
bool dependsOn(const Index& index, const Index& leaf);

std::string toString(const Index& index);

}  // namespace tsfuser

template <>
struct std::hash<tsfuser::Index> {
  size_t operator()(const tsfuser::Index& index) const { return index.hash(); }
};
