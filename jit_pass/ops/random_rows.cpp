#include <c10/core/DefaultDtype.h>

#include <algorithm>
#include <limits>

#include "fuser/ops/random.h"
#include "jit_pass/builder/in_place.h"
#include "jit_pass/ops/formula.h"

namespace tsfuser {
namespace {

constexpr c10::MemoryFormat kPreserve = c10::MemoryFormat::Preserve;

// Elements are counted in the order in which they will lie in memory, so that a vector's lanes share their draw.
class Draw {
 public:
  Draw(const Call& call, Indices sizes, Indices strides) : sizes_(std::move(sizes)), strides_(std::move(strides)) {
    std::tie(source_.key, source_.counter) = call.definition().drawRandom();
  }
  Draw(const Call& call, const Operand& like, c10::MemoryFormat format = kPreserve)
      : Draw(call, like.sizes(), likeStrides(like, format)) {}

  Term unit(c10::ScalarType dtype) const {
    return is16Bit(dtype) ? below(1, 0, fraction(dtype), dtype) : fraction(dtype);
  }
  Term between(const Term& low, const Term& high, c10::ScalarType dtype) const {
    return below(high, low, fraction(dtype) * (high - low) + low, dtype);
  }
  Term gaussian(c10::ScalarType dtype) const {
    return normal(source_, sizes_, computeTypeOf(admit(dtype, Types::Floating)), strides_);
  }
  Term succeeds(const Term& probability) const { return bernoulli(source_, sizes_, probability, strides_); }

  Operand tensor(const Term& value, c10::ScalarType dtype) const {
    return Operand::fresh(expand(value, sizes_), dtype, strides_);
  }

 private:
  Term fraction(c10::ScalarType dtype) const {
    return uniform(source_, sizes_, computeTypeOf(admit(dtype, Types::Floating)), strides_);
  }
  // A value that rounds up to `high` wraps to `low`.
  static Term below(const Term& high, const Term& low, const Term& value, c10::ScalarType dtype) {
    const Term rounded = roundTo(value, dtype);
    return where(rounded >= high, low, rounded);
  }

  RandomSource source_{};
  Indices sizes_;
  Indices strides_;
};

using Distribution = Term (Draw::*)(c10::ScalarType) const;

Operand probability(const Call& call, size_t k) {
  Operand p = call.operand(k);
  TSFUSER_CHECK(p.meets([](const c10::Scalar& value) { return value.toDouble() >= 0 && value.toDouble() <= 1; }),
                "a probability is not between 0 and 1");
  return p;
}

// Eager's result needs gradients if a tensor argument does, though they are zero.
Term withZeroGradients(const Call& call, Term value) {
  for (const SymbolicValue& argument : call.arguments()) {
    if (argument.usesDevice()) {
      value = withZeroGradient(call, value, argument.operand());
    }
  }
  return value;
}

struct Dropped {
  Term value;
  Term mask;
};

Dropped drop(const Call& call, const Draw& draw) {
  const Operand x = call.tensor(0);
  const Operand p = probability(call, 1);
  const Operand keep = p.mapped([](const c10::Scalar& value) { return 1 - value.toDouble(); });
  const Operand scale =
      keep.mapped([](const c10::Scalar& value) { return value.toDouble() == 0 ? 0 : 1 / value.toDouble(); });
  const Term mask = draw.succeeds(keep.as(c10::kFloat));
  // A product and not a choice, as a dropped NaN stays a NaN in eager.
  return {x.value() * where(mask, scale.as(admit(x.dtype(), Types::Floating)), 0), mask};
}

bool dropsNothing(const Call& call) {
  return probability(call, 1).meets([](const c10::Scalar& value) { return value.toDouble() == 0; }) || !call.flag(2) ||
         call.tensor(0).isEmpty();
}

void buildDropout(Call& call) {
  const Operand x = call.tensor(0);
  dropsNothing(call) ? call.give(x) : call.giveLike(drop(call, Draw(call, x)).value, x.dtype(), x);
}

// Drops whole channels.
void buildFeatureDropout(Call& call) {
  const Operand x = call.tensor(0);
  if (dropsNothing(call)) {
    return call.give(x);
  }
  TSFUSER_CHECK(x.rank() >= 2, "the input has no channels");
  Indices sizes(x.rank(), 1);
  std::copy_n(x.sizes().begin(), 2, sizes.begin());
  call.giveLike(drop(call, Draw(call, sizes, denseStrides(sizes))).value, x.dtype(), x);
}

void buildDropoutWithMask(Call& call) {
  const Operand x = call.tensor(0);
  const bool trains = call.isNone(2) || call.flag(2);
  const Dropped dropped = trains ? drop(call, Draw(call, x)) : Dropped{x.value(), true};
  call.giveLike(dropped.value, x.dtype(), x);
  call.giveLike(dropped.mask, c10::kBool, x);
}

// Eager asserts that each element is a probability.
Term succeedsByTensor(const Call& call, const Draw& draw, size_t k) {
  const Operand p = call.tensor(k);
  admit(p.dtype(), Types::Floating);
  const Term value = p.roundedAs(p.dtype());
  const Term fault = checkIndex(convert(~((value >= 0) & (value <= 1)), DataType::Int32), 1);
  return draw.succeeds(value) & eq(fault, 0);
}

void buildBernoulli(Call& call) {
  const Operand x = call.tensor(0);
  const Draw draw(call, x);
  const std::optional<size_t> k = findArgument(call, "p");
  if (k && !call.argument(*k).isTensor()) {
    return call.give(
        draw.tensor(withZeroGradients(call, draw.succeeds(probability(call, *k).as(c10::kFloat))), x.dtype()));
  }
  const Indices& chances = call.tensor(k.value_or(0)).sizes();
  TSFUSER_CHECK(sameSizes(broadcastSizes(x.sizes(), chances), x.sizes()), "the probabilities have the wrong shape");
  call.give(draw.tensor(withZeroGradients(call, succeedsByTensor(call, draw, k.value_or(0))), x.dtype()));
}

auto drawLike(Distribution distribution) {
  return [distribution](Call& call) {
    const Operand like = call.tensor(0);
    const c10::ScalarType dtype = call.dtypeOr(1, like.dtype());
    call.checkPlacement(2, call.deviceOf(like));
    const Draw draw(call, like, call.formatOr(5, kPreserve));
    call.give(draw.tensor((draw.*distribution)(dtype), dtype));
  };
}

auto drawNew(Distribution distribution) {
  return [distribution](Call& call) {
    const c10::ScalarType dtype = call.dtypeOr(1, c10::get_default_dtype_as_scalartype());
    call.checkPlacement(2, c10::kCPU);
    Indices sizes;
    for (const Index& size : call.indices(0)) {
      TSFUSER_CHECK(holds(size >= 0), "a size is negative");
      sizes.push_back(settleSize(size));
    }
    const Draw draw(call, sizes, formatStrides(sizes));
    call.give(draw.tensor((draw.*distribution)(dtype), dtype));
  };
}

void buildUniformFill(Call& call) {
  const Operand x = call.tensor(0);
  const auto is_in_order = [](std::vector<c10::IValue>& stack) {
    const double span = stack.back().toDouble() - stack[stack.size() - 2].toDouble();
    stack.pop_back();
    stack.back() = span >= 0 && span <= std::numeric_limits<c10::Half>::max();
  };
  Definition& definition = call.definition();
  TSFUSER_SUPPORT(
      definition.pin(definition.hostCall(is_in_order, {call.argument(1).host(), call.argument(2).host()})).toBool(),
      "the bounds are reversed, or so far apart that some dtype cannot hold the distance");
  const Term value =
      Draw(call, x).between(call.operand(1).checkedAs(x.dtype()), call.operand(2).checkedAs(x.dtype()), x.dtype());
  writeFirstArgument(call, withZeroGradients(call, value));
  call.give(x);
}

void buildNormalFill(Call& call) {
  const Operand x = call.tensor(0);
  const Operand deviation = call.operand(2);
  TSFUSER_CHECK(deviation.meets([](const c10::Scalar& value) { return value.toDouble() >= 0; }),
                "the deviation is negative");
  const Term value = Draw(call, x).gaussian(x.dtype()) * deviation.as(x.dtype()) + call.operand(1).as(x.dtype());
  writeFirstArgument(call, withZeroGradients(call, value));
  call.give(x);
}

bool usesDefaultGenerator(const ConstantArguments& arguments) {
  return arguments.back() != nullptr && arguments.back()->isNone();
}

// With no device named, a factory makes a CPU tensor.
bool namesDevice(const ConstantArguments& arguments) {
  const c10::IValue cpu = c10::Device(c10::kCPU);
  const c10::IValue* device = arguments.at(3);
  return staysOnDevice({device != nullptr && device->isNone() ? &cpu : device});
}

}  // namespace

void addRandomRows(OpRows& rows) {
  addRows(rows, {"aten::dropout"}, buildDropout, OpKind::Random);
  addRows(rows, {"aten::feature_dropout"}, buildFeatureDropout, OpKind::Random);
  addRows(rows, {"aten::native_dropout"}, buildDropoutWithMask, OpKind::Random);
  addRows(rows, {"aten::bernoulli", "aten::bernoulli.p", "aten::bernoulli.Tensor"}, buildBernoulli, OpKind::Random,
          usesDefaultGenerator);
  addRows(rows, {"aten::rand_like"}, drawLike(&Draw::unit), OpKind::Random, staysOnDevice);
  addRows(rows, {"aten::randn_like"}, drawLike(&Draw::gaussian), OpKind::Random, staysOnDevice);
  addRows(rows, {"aten::rand"}, drawNew(&Draw::unit), OpKind::Random, namesDevice);
  addRows(rows, {"aten::randn"}, drawNew(&Draw::gaussian), OpKind::Random, namesDevice);
  addRows(rows, {"aten::uniform_"}, buildUniformFill, OpKind::Random, usesDefaultGenerator);
  addRows(rows, {"aten::normal_"}, buildNormalFill, OpKind::Random, usesDefaultGenerator);
}

}  // namespace tsfuser
