#include "jit_pass/autograd/aten_primitives.h"

#include <ATen/ATen.h>

#include <cmath>
#include <limits>

#include "fuser/error.h"
#include "fuser/ops/primitive_table.h"

namespace tsfuser {
namespace {

using at::Tensor;

constexpr int64_t kLowWord = 0xffffffff;

// `function(x)`, or 0 where `x` is 0. `function` never sees a zero, so it neither raises nor sends a NaN to a gradient.
template <typename Function>
Tensor zeroAtZero(const Tensor& x, const Function& function) {
  const Tensor is_zero = x.eq(0);
  return function(x.masked_fill(is_zero, 1)).masked_fill(is_zero, 0);
}

// Kernels give 0 for an integer that is divided by 0, where ATen may raise.
template <typename Divide>
Tensor divideBy(const Tensor& divisor, const Divide& divide) {
  return divisor.is_floating_point() ? divide(divisor) : zeroAtZero(divisor, divide);
}

Tensor orderKey(const Tensor& x) {
  constexpr int32_t kLargest = std::numeric_limits<int32_t>::max();
  const Tensor bits = x.detach().contiguous().view(c10::kInt);
  return at::where(bits.lt(0), -bits.bitwise_and(kLargest), bits).masked_fill(x.isnan(), kLargest);
}

Tensor lowWord(const Tensor& bits) {
  return bits.bitwise_and(kLowWord);
}

Tensor highWord(const Tensor& bits) {
  return lowWord(bits.bitwise_right_shift(32));
}

// This and boxMuller follow fuser/device/random.cuh. Each 32-bit word is held in an Int64.
std::pair<Tensor, Tensor> philox(const Tensor& key, const Tensor& offset, const Tensor& block) {
  constexpr int kRounds = 10;
  Tensor a = lowWord(offset.bitwise_right_shift(2));
  Tensor b = highWord(offset).bitwise_right_shift(2);
  Tensor c = lowWord(block);
  Tensor d = highWord(block);
  Tensor key_low = lowWord(key);
  Tensor key_high = highWord(key);
  for (int round = 0; round < kRounds; ++round) {
    const Tensor first = a * int64_t{0xD2511F53};
    const Tensor second = c * int64_t{0xCD9E8D57};
    a = highWord(second) ^ b ^ key_low;
    b = lowWord(second);
    c = highWord(first) ^ d ^ key_high;
    d = lowWord(first);
    key_low = lowWord(key_low + int64_t{0x9E3779B9});
    key_high = lowWord(key_high + int64_t{0xBB67AE85});
  }
  return {b.bitwise_left_shift(32) | a, d.bitwise_left_shift(32) | c};
}

Tensor boxMuller(const Tensor& radius_bits, const Tensor& angle_bits, const Tensor& is_second) {
  const bool is_wide = radius_bits.scalar_type() == c10::kLong;
  const c10::ScalarType dtype = is_wide ? c10::kDouble : c10::kFloat;
  const double step = std::ldexp(1.0, is_wide ? -64 : -32);
  // The radius reads its bits as unsigned, and the angle as signed.
  const Tensor fraction = ((radius_bits.to(c10::kDouble) + 0.5) * step + radius_bits.lt(0)).to(dtype);
  const Tensor angle = angle_bits.to(dtype) * (2 * M_PI * step);
  return (fraction.log() * -2).sqrt() * at::where(is_second, angle.cos(), angle.sin());
}

}  // namespace

Tensor applyWithAten(Op op, c10::ArrayRef<Tensor> operands) {
  const auto operand = [&](size_t k) { return k < operands.size() ? operands[k] : Tensor(); };
  Tensor a = operand(0);
  const Tensor b = operand(1);
  const Tensor c = operand(2);
  // clang-format off
  switch (op) {
    case Op::Copy:
    case Op::Cast: return a;
    case Op::Detach: return a.detach();
    case Op::Where: return at::where(a, b, c);
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a.is_floating_point() ? a / b : divideBy(b, [&](const Tensor& n) { return a.div(n, "trunc"); });
    case Op::Neg: return -a;
    case Op::Fma: return a * b + c;
    case Op::Reciprocal: return a.reciprocal();
    case Op::Max: return a.maximum(b);
    case Op::Min: return a.minimum(b);
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Equal: return a.eq(b);
    case Op::Resolve: break;

    case Op::NotEqual: return a.ne(b);
    case Op::Less: return a.lt(b);
    case Op::LessEqual: return a.le(b);
    case Op::SignBit: return a.signbit();
    case Op::Xor: return a ^ b;
    case Op::Not: return ~a;
    case Op::ShiftLeft: return a.bitwise_left_shift(b);
    case Op::ShiftRight: return a.bitwise_right_shift(b);
    case Op::Gcd: return a.gcd(b);
    case Op::OrderKey: return orderKey(a);

    case Op::ClampMin: return at::where(a.ge(b) | a.isnan(), a, b);
    case Op::ClampMax: return at::where(a.le(b) | a.isnan(), a, b);
    case Op::Relu: return a.relu();

    case Op::Abs: return a.abs();
    case Op::Sign: return a.sign();
    case Op::CopySign: return a.copysign(b);
    case Op::NextAfter: return a.nextafter(b);
    case Op::Floor: return a.floor();
    case Op::Ceil: return a.ceil();
    case Op::Trunc: return a.trunc();
    case Op::Round: return a.round();
    case Op::FloorDiv: return divideBy(b, [&](const Tensor& n) { return a.div(n, "floor"); });
    case Op::Remainder: return divideBy(b, [&](const Tensor& n) { return a.remainder(n); });
    case Op::Fmod: return divideBy(b, [&](const Tensor& n) { return a.fmod(n); });

    case Op::Pow: return a.pow(b);
    case Op::WholePow: return a.pow(b.to(a.scalar_type()));
    case Op::Sqrt: return a.sqrt();
    case Op::Rsqrt: return a.rsqrt();
    case Op::NormSqrt: return zeroAtZero(a, [](const Tensor& x) { return x.sqrt(); });
    case Op::ReciprocalOrZero: return zeroAtZero(a, [](const Tensor& x) { return x.reciprocal(); });
    case Op::Hypot: return a.hypot(b);

    case Op::Exp: return a.exp();
    case Op::Exp2: return a.exp2();
    case Op::Expm1: return a.expm1();
    case Op::Log: return a.log();
    case Op::Log2: return a.log2();
    case Op::Log10: return a.log10();
    case Op::Log1p: return a.log1p();
    case Op::Sigmoid: return a.sigmoid();
    case Op::Sin: return a.sin();
    case Op::Cos: return a.cos();
    case Op::Tan: return a.tan();
    case Op::Asin: return a.asin();
    case Op::Acos: return a.acos();
    case Op::Atan: return a.atan();
    case Op::Atan2: return a.atan2(b);
    case Op::Sinh: return a.sinh();
    case Op::Cosh: return a.cosh();
    case Op::Tanh: return a.tanh();
    case Op::Asinh: return a.asinh();
    case Op::Acosh: return a.acosh();
    case Op::Atanh: return a.atanh();

    case Op::Erf: return a.erf();
    case Op::Erfc: return a.erfc();
    case Op::Erfinv: return a.erfinv();
    case Op::NormalCdf: return at::special_ndtr(a);
    case Op::Lgamma: return a.lgamma();
    case Op::Digamma: return a.digamma();

    case Op::PhiloxLow: return philox(a, b, c).first;
    case Op::PhiloxHigh: return philox(a, b, c).second;
    case Op::BoxMuller: return boxMuller(a, b, c);
  }
  // clang-format on
  throw InternalError(fmt::format("tsfuser internal error: ATen has no form of {}", opName(op)));
}

}  // namespace tsfuser
