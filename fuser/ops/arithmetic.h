#pragma once

// Elementwise arithmetic with PyTorch's promotion and broadcasting. Results of 16-bit floats are Floats: cast them.
// Numbers become constants of FusionGuard's Fusion.

#include "fuser/ops/primitives.h"
#include "fuser/ops/term.h"

namespace tsfuser {

// `op` in commonType. Throws UserError if the op is not defined for that.
Term applyPromoted(Op op, const Terms& operands);
// `op` in commonFloatingType.
Term applyFloating(Op op, const Terms& operands);
// `op` gives a Bool of operands in commonType.
Term applyPredicate(Op op, const Terms& operands);

// clang-format off
inline Term add(const Term& a, const Term& b) { return applyPromoted(Op::Add, {a, b}); }
inline Term sub(const Term& a, const Term& b) { return applyPromoted(Op::Sub, {a, b}); }
inline Term mul(const Term& a, const Term& b) { return applyPromoted(Op::Mul, {a, b}); }
inline Term div(const Term& a, const Term& b) { return applyFloating(Op::Div, {a, b}); }
inline Term floorDiv(const Term& a, const Term& b) { return applyPromoted(Op::FloorDiv, {a, b}); }
inline Term remainder(const Term& a, const Term& b) { return applyPromoted(Op::Remainder, {a, b}); }
inline Term fmod(const Term& a, const Term& b) { return applyPromoted(Op::Fmod, {a, b}); }
inline Term maximum(const Term& a, const Term& b) { return applyPromoted(Op::Max, {a, b}); }
inline Term minimum(const Term& a, const Term& b) { return applyPromoted(Op::Min, {a, b}); }
inline Term clampMin(const Term& a, const Term& b) { return applyPromoted(Op::ClampMin, {a, b}); }
inline Term clampMax(const Term& a, const Term& b) { return applyPromoted(Op::ClampMax, {a, b}); }
inline Term atan2(const Term& a, const Term& b) { return applyFloating(Op::Atan2, {a, b}); }
inline Term hypot(const Term& a, const Term& b) { return applyFloating(Op::Hypot, {a, b}); }
inline Term copySign(const Term& a, const Term& b) { return applyFloating(Op::CopySign, {a, b}); }
inline Term nextAfter(const Term& a, const Term& b) { return applyFloating(Op::NextAfter, {a, b}); }

inline Term neg(const Term& x) { return applyPromoted(Op::Neg, {x}); }
inline Term abs(const Term& x) { return applyPromoted(Op::Abs, {x}); }
inline Term sign(const Term& x) { return applyPromoted(Op::Sign, {x}); }
inline Term relu(const Term& x) { return applyPromoted(Op::Relu, {x}); }
inline Term floor(const Term& x) { return applyPromoted(Op::Floor, {x}); }
inline Term ceil(const Term& x) { return applyPromoted(Op::Ceil, {x}); }
inline Term trunc(const Term& x) { return applyPromoted(Op::Trunc, {x}); }
inline Term round(const Term& x) { return applyPromoted(Op::Round, {x}); }

inline Term reciprocal(const Term& x) { return applyFloating(Op::Reciprocal, {x}); }
inline Term sqrt(const Term& x) { return applyFloating(Op::Sqrt, {x}); }
inline Term rsqrt(const Term& x) { return applyFloating(Op::Rsqrt, {x}); }
inline Term exp(const Term& x) { return applyFloating(Op::Exp, {x}); }
inline Term exp2(const Term& x) { return applyFloating(Op::Exp2, {x}); }
inline Term expm1(const Term& x) { return applyFloating(Op::Expm1, {x}); }
inline Term log(const Term& x) { return applyFloating(Op::Log, {x}); }
inline Term log2(const Term& x) { return applyFloating(Op::Log2, {x}); }
inline Term log10(const Term& x) { return applyFloating(Op::Log10, {x}); }
inline Term log1p(const Term& x) { return applyFloating(Op::Log1p, {x}); }
inline Term sigmoid(const Term& x) { return applyFloating(Op::Sigmoid, {x}); }
inline Term sin(const Term& x) { return applyFloating(Op::Sin, {x}); }
inline Term cos(const Term& x) { return applyFloating(Op::Cos, {x}); }
inline Term tan(const Term& x) { return applyFloating(Op::Tan, {x}); }
inline Term asin(const Term& x) { return applyFloating(Op::Asin, {x}); }
inline Term acos(const Term& x) { return applyFloating(Op::Acos, {x}); }
inline Term atan(const Term& x) { return applyFloating(Op::Atan, {x}); }
inline Term sinh(const Term& x) { return applyFloating(Op::Sinh, {x}); }
inline Term cosh(const Term& x) { return applyFloating(Op::Cosh, {x}); }
inline Term tanh(const Term& x) { return applyFloating(Op::Tanh, {x}); }
inline Term asinh(const Term& x) { return applyFloating(Op::Asinh, {x}); }
inline Term acosh(const Term& x) { return applyFloating(Op::Acosh, {x}); }
inline Term atanh(const Term& x) { return applyFloating(Op::Atanh, {x}); }
inline Term erf(const Term& x) { return applyFloating(Op::Erf, {x}); }
inline Term erfc(const Term& x) { return applyFloating(Op::Erfc, {x}); }
inline Term erfinv(const Term& x) { return applyFloating(Op::Erfinv, {x}); }
inline Term normalCdf(const Term& x) { return applyFloating(Op::NormalCdf, {x}); }
inline Term lgamma(const Term& x) { return applyFloating(Op::Lgamma, {x}); }
inline Term digamma(const Term& x) { return applyFloating(Op::Digamma, {x}); }

inline Term bitwiseAnd(const Term& a, const Term& b) { return applyPromoted(Op::And, {a, b}); }
inline Term bitwiseOr(const Term& a, const Term& b) { return applyPromoted(Op::Or, {a, b}); }
inline Term bitwiseXor(const Term& a, const Term& b) { return applyPromoted(Op::Xor, {a, b}); }
inline Term shiftLeft(const Term& a, const Term& b) { return applyPromoted(Op::ShiftLeft, {a, b}); }
inline Term shiftRight(const Term& a, const Term& b) { return applyPromoted(Op::ShiftRight, {a, b}); }
inline Term gcd(const Term& a, const Term& b) { return applyPromoted(Op::Gcd, {a, b}); }
inline Term bitwiseNot(const Term& x) { return applyPromoted(Op::Not, {x}); }

inline Term eq(const Term& a, const Term& b) { return applyPredicate(Op::Equal, {a, b}); }
inline Term ne(const Term& a, const Term& b) { return applyPredicate(Op::NotEqual, {a, b}); }
inline Term lt(const Term& a, const Term& b) { return applyPredicate(Op::Less, {a, b}); }
inline Term le(const Term& a, const Term& b) { return applyPredicate(Op::LessEqual, {a, b}); }
inline Term gt(const Term& a, const Term& b) { return lt(b, a); }
inline Term ge(const Term& a, const Term& b) { return le(b, a); }
inline Term signBit(const Term& x) { return applyPredicate(Op::SignBit, {x}); }
inline Term isNan(const Term& x) { return ne(x, x); }
Term isInf(const Term& x);
Term isFinite(const Term& x);

// Keeps the type, 16-bit floats too.
Term copy(const Term& x);
Term detach(const Term& x);
// Any nonzero `condition` is true.
Term where(const Term& condition, const Term& a, const Term& b);
Term truncDiv(const Term& a, const Term& b);
// A number as the exponent takes the short forms: products, reciprocals and roots.
Term pow(const Term& base, const Term& exponent);
bool hasShortForm(double exponent);
inline Term square(const Term& x) { return mul(x, x); }
Term frac(const Term& x);
// The upper bound wins where the two cross.
Term clamp(const Term& x, const Term& low, const Term& high);
// These ignore a NaN.
Term fmax(const Term& a, const Term& b);
Term fmin(const Term& a, const Term& b);
Term lerp(const Term& start, const Term& end, const Term& weight);
Term logAddExp(const Term& a, const Term& b);
Term logAddExp2(const Term& a, const Term& b);
Term sinc(const Term& x);
Term trigamma(const Term& x);

// The operators need a Term on one side: `Term(t0) * t1 + 1`.
template <typename A, typename B>
using IfTerm = std::enable_if_t<std::is_same_v<A, Term> || std::is_same_v<B, Term>, Term>;

template <typename A, typename B>
IfTerm<A, B> operator+(const A& a, const B& b) { return add(a, b); }
template <typename A, typename B>
IfTerm<A, B> operator-(const A& a, const B& b) { return sub(a, b); }
template <typename A, typename B>
IfTerm<A, B> operator*(const A& a, const B& b) { return mul(a, b); }
template <typename A, typename B>
IfTerm<A, B> operator/(const A& a, const B& b) { return div(a, b); }
template <typename A, typename B>
IfTerm<A, B> operator&(const A& a, const B& b) { return bitwiseAnd(a, b); }
template <typename A, typename B>
IfTerm<A, B> operator|(const A& a, const B& b) { return bitwiseOr(a, b); }
template <typename A, typename B>
IfTerm<A, B> operator^(const A& a, const B& b) { return bitwiseXor(a, b); }
template <typename A, typename B>
IfTerm<A, B> operator<(const A& a, const B& b) { return lt(a, b); }
template <typename A, typename B>
IfTerm<A, B> operator<=(const A& a, const B& b) { return le(a, b); }
template <typename A, typename B>
IfTerm<A, B> operator>(const A& a, const B& b) { return gt(a, b); }
template <typename A, typename B>
IfTerm<A, B> operator>=(const A& a, const B& b) { return ge(a, b); }
inline Term operator-(const Term& x) { return neg(x); }
inline Term operator~(const Term& x) { return bitwiseNot(x); }
// clang-format on

}  // namespace tsfuser
