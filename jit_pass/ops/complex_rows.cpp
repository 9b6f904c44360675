// Ops on complex numbers, as arithmetic on their two parts. The gradient of a complex tensor in PyTorch is the pair of
// the gradients of its parts, so these need no rules of their own.

#include <algorithm>
#include <cmath>

#include "jit_pass/builder/storage.h"
#include "jit_pass/ops/aliases.h"
#include "jit_pass/ops/complex_parts.h"
#include "jit_pass/ops/formula.h"

namespace tsfuser {
namespace {

// A real number has no imaginary part, which spares arithmetic on zeros.
struct Parts {
  Term real;
  std::optional<Term> imaginary = std::nullopt;

  Term imaginaryOrZero() const { return imaginary ? *imaginary : convert(0, real.dtype()); }
};

Parts operator-(const Parts& z) {
  return {-z.real, z.imaginary ? std::optional(-*z.imaginary) : std::nullopt};
}

Parts operator+(const Parts& z, const Parts& w) {
  return {z.real + w.real, z.imaginaryOrZero() + w.imaginaryOrZero()};
}

Parts operator*(const Parts& z, const Parts& w) {
  if (!z.imaginary || !w.imaginary) {
    const auto [scale, other] = z.imaginary ? std::pair(w.real, z) : std::pair(z.real, w);
    return {scale * other.real, other.imaginary ? std::optional(scale * *other.imaginary) : std::nullopt};
  }
  return {z.real * w.real - *z.imaginary * *w.imaginary, z.real * *w.imaginary + *z.imaginary * w.real};
}

// The divisor is scaled to a magnitude near 1 first, so that its square neither overflows nor underflows.
Parts operator/(const Parts& z, const Parts& w) {
  if (!w.imaginary) {
    return {z.real / w.real, z.imaginaryOrZero() / w.real};
  }
  const Term scale = detach(maximum(abs(w.real), abs(*w.imaginary)));
  const auto scaled = [&](const Term& part) { return where(isInf(part), sign(part), part / scale); };
  // With a divisor of 0, each part of the dividend is divided by 0.
  const Term real = where(eq(scale, 0), 1, scaled(w.real));
  const Term imaginary = where(eq(scale, 0), 0, scaled(*w.imaginary));
  const Term norm = square(real) + square(imaginary);
  return z * Parts{real / norm, -imaginary / norm} / Parts{scale};
}

Parts fromPolar(const Term& magnitude, const Term& phase) {
  return {magnitude * cos(phase), magnitude * sin(phase)};
}

// The arguments of an elementwise op, in the type of its result's parts.
class ComplexArguments {
 public:
  ComplexArguments(Call& call, size_t count) : call_(call) {
    Operands reals;
    for (size_t k = 0; k < count; ++k) {
      const Operand& operand = operands_.emplace_back(call.operand(k));
      reals.push_back(operand.isComplex() ? selected(call.tensor(k).reals(), -1, 0) : operand);
    }
    sizes_ = broadcastSizes(operands_);
    dtype_ = resultType(reals);
    TSFUSER_SUPPORT(dtype_ == c10::kFloat || dtype_ == c10::kDouble, "its result is not of 64 or 128 bits");
  }

  const Call& call() const { return call_; }

  Parts operator[](size_t k) const {
    const Operand operand = call_.operand(k);
    if (!operand.isComplex()) {
      return {operand.isHost() ? operand.as(dtype_) : operand.roundedAs(dtype_)};
    }
    const auto part = [&](int place) { return Term(selected(call_.tensor(k).reals(), -1, place).as(dtype_)); };
    return {part(0), operand.isConjugate() ? -part(1) : part(1)};
  }

  void give(const Parts& z) const {
    call_.give(freshComplex(pairUp(z.real, z.imaginaryOrZero(), sizes_), elementwiseStrides(sizes_, operands_)));
  }
  void give(const Term& real, c10::MemoryFormat format) const { call_.giveLike(real, dtype_, operands_[0], format); }

 private:
  Call& call_;
  Operands operands_;
  Indices sizes_;
  c10::ScalarType dtype_;
};

using A = const ComplexArguments&;

Parts timesAlpha(A a, size_t k) {
  const Operand alpha = a.call().operand(2);
  TSFUSER_CHECK(alpha.dtype() != c10::kBool, "alpha is a Bool");
  return alpha.literal() && alpha.literal()->equal(1) ? a[k] : a[k] * a[2];
}

Parts difference(A a) {
  TSFUSER_CHECK(a.call().operand(0).dtype() != c10::kBool && a.call().operand(1).dtype() != c10::kBool,
                "a Bool cannot be subtracted, or subtracted from");
  return a[0] + -timesAlpha(a, 1);
}

using OfParts = Term (*)(const Term& real, const Term& imaginary);

// `function` of the two parts, with a gradient of 0 where both are 0.
Term withFlatOrigin(A a, OfParts function) {
  const Parts z = a[0];
  if (!a.call().tracksGradients()) {
    return function(z.real, *z.imaginary);
  }
  const Term is_zero = eq(z.real, 0) & eq(*z.imaginary, 0);
  return where(is_zero, detach(function(z.real, *z.imaginary)), function(where(is_zero, 1, z.real), *z.imaginary));
}

Build toReal(OfParts function, c10::MemoryFormat format) {
  return [=](Call& call) {
    const ComplexArguments a(call, 1);
    a.give(withFlatOrigin(a, function), format);
  };
}

Term phaseOf(const Term& real, const Term& imaginary) {
  return atan2(imaginary, real);
}

Term phaseOfReal(const Arguments& a) {
  const Term x = a.rounded(0);
  return where(isNan(x), detach(x), where(x < 0, convert(M_PI, x.dtype()), abs(sign(x)) * 0));
}

// As `complex` and `polar` take them.
void giveFromReals(Call& call, Parts (*combine)(const Term&, const Term&)) {
  TSFUSER_CHECK(call.tensor(0).dtype() == call.tensor(1).dtype() && c10::isFloatingType(call.tensor(0).dtype()),
                "the two operands are not floats of one type");
  const ComplexArguments a(call, 2);
  a.give(combine(a[0].real, a[1].real));
}

void viewAsComplex(Call& call) {
  const Operand x = call.tensor(0);
  TSFUSER_CHECK(!x.isComplex() && x.rank() > 0 && holds(equal(x.size(-1), 2)), "the last axis does not hold pairs");
  TSFUSER_SUPPORT(!x.isEmpty(), "the tensor is empty");
  Indices conditions = {equal(x.strides().back(), 1), equal(x.offset() % 2, 0)};
  std::transform(x.strides().begin(), x.strides().end() - 1, std::back_inserter(conditions),
                 [](const Index& stride) { return equal(stride % 2, 0); });
  const std::optional<size_t> argument = x.storage()->argument();
  const auto pair_bytes = static_cast<int64_t>(2 * c10::elementSize(x.dtype()));
  TSFUSER_SUPPORT(std::all_of(conditions.begin(), conditions.end(), holds) &&
                      (!argument || call.definition().tensor(*argument)->layout().alignment >= pair_bytes),
                  "the pairs are not aligned");
  call.give(aliased(x).asComplex());
}

void viewAsReal(Call& call) {
  const Operand z = call.tensor(0);
  TSFUSER_CHECK(z.isComplex() && !z.isConjugate(), "the tensor is real, or a conjugate");
  call.give(aliased(z.reals()));
}

void realPart(Call& call) {
  const Operand z = call.tensor(0);
  call.give(z.isComplex() ? selected(z.reals(), -1, 0) : z);
}

void imaginaryPart(Call& call) {
  const Operand z = call.tensor(0);
  TSFUSER_CHECK(z.isComplex(), "the tensor is real");
  TSFUSER_SUPPORT(!z.isConjugate(), "the result is negated lazily");
  call.give(selected(z.reals(), -1, 1));
}

void conjugate(Call& call) {
  const Operand z = call.tensor(0);
  call.give(z.isComplex() ? aliased(z.reals()).asComplex(!z.isConjugate()) : z);
}

void cloneComplex(Call& call) {
  const Operand z = call.tensor(0);
  call.give(copied(z, likeStrides(z, call.formatOr(1, c10::MemoryFormat::Preserve))));
}

void setComplexForm(OpRows& rows, Schemas schemas, const Build& build) {
  for (const char* schema : schemas) {
    const auto row = std::find_if(rows.begin(), rows.end(), [&](const OpRow& each) { return each.schema == schema; });
    TSFUSER_ASSERT(row != rows.end(), "{} has no row", schema);
    row->build_complex = build;
  }
}

}  // namespace

void addComplexRows(OpRows& rows) {
  const auto add = [&](const char* schema, OpKind kind, const Build& build) {
    addRow(rows, {schema, kind, build});
    rows.back().build_complex = build;
  };
  add("aten::view_as_complex", OpKind::View, viewAsComplex);
  add("aten::view_as_real", OpKind::View, viewAsReal);
  add("aten::real", OpKind::View, realPart);
  add("aten::imag", OpKind::View, imaginaryPart);
  add("aten::conj", OpKind::View, conjugate);
  add("aten::complex", OpKind::Compute, [](Call& call) {
    giveFromReals(call, [](const Term& real, const Term& imaginary) { return Parts{real, imaginary}; });
  });
  // In eager, a magnitude of 0 gets no gradient.
  add("aten::polar", OpKind::Compute, [](Call& call) {
    giveFromReals(call,
                  [](const Term& r, const Term& phase) { return fromPolar(where(eq(r, 0), detach(r), r), phase); });
  });
  addFormula(rows, {"aten::angle"}, Types::ToFloating, 1, phaseOfReal);

  const auto formula = [&](Schemas schemas, size_t count, auto function) {
    setComplexForm(rows, schemas, [=](Call& call) {
      const ComplexArguments a(call, count);
      a.give(function(a));
    });
  };
  formula({"aten::add.Tensor", "aten::add.Scalar"}, 2, [](A a) { return a[0] + timesAlpha(a, 1); });
  formula({"aten::sub.Tensor", "aten::sub.Scalar"}, 2, difference);
  formula({"aten::mul.Tensor", "aten::mul.Scalar"}, 2, [](A a) { return a[0] * a[1]; });
  formula({"aten::div.Tensor", "aten::div.Scalar"}, 2, [](A a) { return a[0] / a[1]; });
  formula({"aten::neg"}, 1, [](A a) { return -a[0]; });
  formula({"aten::square"}, 1, [](A a) { return a[0] * a[0]; });
  formula({"aten::reciprocal"}, 1, [](A a) { return Parts{convert(1, a[0].real.dtype())} / a[0]; });
  formula({"aten::exp"}, 1, [](A a) { return fromPolar(exp(a[0].real), *a[0].imaginary); });
  setComplexForm(rows, {"aten::abs"}, toReal(hypot, c10::MemoryFormat::Preserve));
  setComplexForm(rows, {"aten::angle"}, toReal(phaseOf, c10::MemoryFormat::Contiguous));
  setComplexForm(rows, {"aten::clone"}, cloneComplex);
}

}  // namespace tsfuser
