#include "fuser/ops/activations.h"
#include "fuser/ops/normalisations.h"
#include "jit_pass/ops/formula.h"

namespace tsfuser {
namespace {

constexpr double kSeluAlpha = 1.6732632423543772;
constexpr double kSeluScale = 1.0507009873554805;

Term chosenGelu(const Arguments& a) {
  const std::string form = a.call().text(1);
  TSFUSER_CHECK(form == "none" || form == "tanh", "gelu has no approximation {}", form);
  return form == "none" ? gelu(a[0]) : geluTanh(a[0]);
}

Term continuousElu(const Arguments& a) {
  const Operand alpha = a.call().operand(1);
  TSFUSER_CHECK(alpha.meets([](const c10::Scalar& value) { return value.toDouble() != 0; }), "celu has an alpha of 0");
  const Operand inverse = alpha.mapped([](const c10::Scalar& value) { return 1.0 / value.toDouble(); });
  return elu(a[0], a.parameter(1), 1, inverse.as(a.dtype()));
}

Term softlyShrunk(const Arguments& a) {
  TSFUSER_CHECK(a.call().operand(1).meets([](const c10::Scalar& value) { return value.toDouble() >= 0; }),
                "softshrink has a negative lambda");
  return softShrink(a[0], a.checked(1));
}

Term parametricRelu(const Arguments& a) {
  const Operand x = a.call().tensor(0);
  const Operand weight = a.call().tensor(1);
  TSFUSER_CHECK(weight.dtype() == x.dtype() && weight.rank() <= 1, "prelu takes a vector of the input's dtype");
  if (weight.numel() == 1) {
    return leakyRelu(a[0], reshape(weight.value(), {}));
  }
  TSFUSER_CHECK(x.rank() >= 2 && holds(equal(weight.numel(), x.size(1))), "prelu takes a weight for each channel");
  return leakyRelu(a[0], perChannel(weight.value(), a[0]));
}

void buildLogSigmoid(Call& call) {
  const Arguments a(call, Types::Floating, 0, 1);
  const Operand x = call.tensor(0);
  call.giveLike(logSigmoid(a[0]), a.dtype(), x,
                isCuda(call, x) ? c10::MemoryFormat::Preserve : c10::MemoryFormat::Contiguous);
}

void buildGatedLinearUnit(Call& call) {
  const Operand x = call.tensor(0);
  const int axis = wrapAxis(call.integer(1), x.rank());
  TSFUSER_CHECK(holds(equal(x.size(axis) % 2, 0)), "glu halves an axis of odd size");
  const Index half = settleSize(x.size(axis) / 2);
  const auto halfFrom = [&](const Index& start) {
    return x.viewed(sliceView(x.sizes(), axis, start, half), x.strides(), x.offset() + start * x.strides()[axis]);
  };
  const Operands halves{halfFrom(0), halfFrom(half)};
  call.giveElementwise(halves[0].value() * sigmoid(halves[1].value()), admit(x.dtype(), Types::Floating), halves);
}

}  // namespace

void addActivationRows(OpRows& rows) {
  addFunction(rows, "aten::relu", Types::Numeric, relu).with(&OpRow::saves_result, true);
  addFunction(rows, "aten::relu6", Types::Numeric, [](const Term& x) { return hardTanh(x, 0, 6); });
  addFunction(rows, "aten::silu", Types::Floating, silu).with(&OpRow::saves_operands, true);
  addFunction(rows, "aten::mish", Types::Floating, mish);
  addFunction(rows, "aten::hardsigmoid", Types::Floating, hardSigmoid);
  addFunction(rows, "aten::hardswish", Types::Floating, hardSwish);
  addFunction(rows, "aten::selu", Types::Floating, [](const Term& x) { return elu(x, kSeluAlpha, kSeluScale); });
  addFormula(rows, {"aten::gelu"}, Types::Floating, 1, chosenGelu)
      .with(&OpRow::slow_alone, SlowAlone::In16Bits)
      .with(&OpRow::saves_operands, true);
  addFormula(rows, {"aten::elu"}, Types::Floating, 1,
             [](const Arguments& a) { return elu(a[0], a.parameter(1), a.parameter(2), a.parameter(3)); });
  addFormula(rows, {"aten::celu"}, Types::Floating, 1, continuousElu);
  addFormula(rows, {"aten::softplus"}, Types::Floating, 1,
             [](const Arguments& a) { return softplus(a[0], a.parameter(1), a.parameter(2)); });
  addFormula(rows, {"aten::leaky_relu"}, Types::Floating, 1,
             [](const Arguments& a) { return leakyRelu(a[0], a.parameter(1)); });
  addFormula(rows, {"aten::hardtanh"}, Types::Numeric, 1,
             [](const Arguments& a) { return hardTanh(a[0], a.checked(1), a.checked(2)); });
  addFormula(rows, {"aten::threshold"}, Types::Numeric, 1,
             [](const Arguments& a) { return threshold(a.rounded(0), a.checked(1), a.checked(2)); });
  addFormula(rows, {"aten::hardshrink"}, Types::Floating, 1,
             [](const Arguments& a) { return hardShrink(a.rounded(0), a.checked(1)); });
  addFormula(rows, {"aten::softshrink"}, Types::Floating, 1, softlyShrunk);
  addFormula(rows, {"aten::prelu"}, Types::Floating, 1, parametricRelu)
      .with(&OpRow::autocast_type, AutocastType::Lower);
  addRows(rows, {"aten::log_sigmoid"}, buildLogSigmoid);
  addRows(rows, {"aten::glu"}, buildGatedLinearUnit);
}

}  // namespace tsfuser
