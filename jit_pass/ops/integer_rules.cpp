#include "jit_pass/ops/integer_rules.h"

#include "fuser/error.h"
#include "jit_pass/builder/symbolic_value.h"

namespace tsfuser::integer_rules {
namespace {

Index first(const SymbolicValues& x) {
  return x[0].index();
}

Index second(const SymbolicValues& x) {
  return x[1].index();
}

// `min` and `max` of a single tensor have no second operand.
Index last(const SymbolicValues& x) {
  return x.back().index();
}

Index alpha(const SymbolicValues& x) {
  return x.size() > 2 ? x[2].index() : 1;
}

Index divisor(const SymbolicValues& x) {
  TSFUSER_CHECK(!holds(equal(second(x), 0)), "a whole number is divided by zero");
  return second(x);
}

Index floorDivide(const SymbolicValues& x) {
  return first(x) / divisor(x);
}

Index truncDivide(const SymbolicValues& x) {
  return holds(first(x) < 0) == holds(divisor(x) < 0) ? first(x) / second(x) : -(-first(x) / second(x));
}

Index divideByMode(const SymbolicValues& x) {
  return x[2].pin().toStringRef() == "floor" ? floorDivide(x) : truncDivide(x);
}

}  // namespace

const IntegerRule kAdd{3, [](const SymbolicValues& x) { return first(x) + alpha(x) * second(x); }};
const IntegerRule kSubtract{3, [](const SymbolicValues& x) { return first(x) - alpha(x) * second(x); }};
const IntegerRule kSubtractReversed{3, [](const SymbolicValues& x) { return second(x) - alpha(x) * first(x); }};
const IntegerRule kMultiply{2, [](const SymbolicValues& x) { return first(x) * second(x); }};
const IntegerRule kNegate{1, [](const SymbolicValues& x) { return -first(x); }};
const IntegerRule kAbs{1, [](const SymbolicValues& x) { return maxOf(first(x), -first(x)); }};
const IntegerRule kMin{2, [](const SymbolicValues& x) { return minOf(first(x), last(x)); }};
const IntegerRule kMax{2, [](const SymbolicValues& x) { return maxOf(first(x), last(x)); }};

const IntegerRule kFloorDivide{2, floorDivide};
const IntegerRule kTruncDivide{2, truncDivide};
const IntegerRule kDivideByMode{2, divideByMode};
const IntegerRule kRemainder{2, [](const SymbolicValues& x) { return first(x) % divisor(x); }};

const IntegerRule kEqual{2, [](const SymbolicValues& x) { return equal(first(x), second(x)); }};
const IntegerRule kNotEqual{2, [](const SymbolicValues& x) { return negation(equal(first(x), second(x))); }};
const IntegerRule kLess{2, [](const SymbolicValues& x) { return first(x) < second(x); }};
const IntegerRule kLessOrEqual{2, [](const SymbolicValues& x) { return first(x) <= second(x); }};
const IntegerRule kGreater{2, [](const SymbolicValues& x) { return first(x) > second(x); }};
const IntegerRule kGreaterOrEqual{2, [](const SymbolicValues& x) { return first(x) >= second(x); }};

const IntegerRule kNot{1, [](const SymbolicValues& x) { return equal(first(x), 0); }};
const IntegerRule kAnd{2, [](const SymbolicValues& x) { return equal(first(x) + second(x), 2); }};
const IntegerRule kOr{2, [](const SymbolicValues& x) { return first(x) + second(x) > 0; }};

const IntegerRule kToBool{1, [](const SymbolicValues& x) { return negation(equal(first(x), 0)); }};
const IntegerRule kSame{1, first};

}  // namespace tsfuser::integer_rules
