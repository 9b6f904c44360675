#include "jit_pass/builder/operand.h"

#include <ATen/Dispatch.h>

#include <algorithm>

#include "fuser/error.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/rounding.h"
#include "jit_pass/builder/host_item.h"
#include "jit_pass/builder/storage.h"
#include "kernel_cache/definition/build_record.h"
#include "kernel_cache/host_tensor.h"

namespace tsfuser {

struct Operand::State {
  c10::ScalarType dtype = c10::kFloat;
  Indices sizes;
  Indices strides;
  Index offset;

  std::shared_ptr<HostItem> item;

  std::shared_ptr<Storage> storage;
  ViewChain chain;
  bool is_detached = false;
  bool is_conjugate = false;
};

namespace {

// Whether `value` was moved from a tensor of the 16-bit `type`, and so needs no rounding.
bool comesFrom(const TensorView* value, DataType type) {
  for (const Expr* expr = value->definition(); expr != nullptr; expr = expr->operands[0]->definition()) {
    const bool is_elementwise = expr->kind == ExprKind::Elementwise;
    if (is_elementwise && expr->op == Op::Cast) {
      return expr->operands[0]->dtype() == type;
    }
    const bool moves = is_elementwise ? expr->op == Op::Copy || expr->op == Op::Detach
                                      : expr->kind == ExprKind::Read || expr->kind == ExprKind::Broadcast;
    if (!moves) {
      return false;
    }
  }
  return false;
}

// `value` as the result of an op that gives a tensor of `dtype`.
TensorView* heldAs(TensorView* value, c10::ScalarType dtype) {
  const DataType type = toDataType(dtype);
  TensorView* wide = cast(value, computeType(type));
  return is16BitFloat(type) && !comesFrom(wide, type) ? deferRounding(wide, type) : wide;
}

// The strides of tensor argument `k`. No kernel reads the stride of an axis of size 1, so a variant serves any. But
// eager's rules for the layout of a result do read it. So it becomes a symbol, on which only their comparisons put
// guards.
Indices stridesOf(Definition& definition, size_t k) {
  const TensorView& input = *definition.tensor(k);
  const Indices sizes = input.sizes();
  Indices strides = input.layout().strides;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (sizes[axis] == 1) {
      const IntegerSource source{IntegerSource::Kind::Stride, static_cast<int>(k), axis};
      strides[axis] = definition.fusion().indices().symbol(source.read(definition.arguments()), 0);
      definition.record().argument_integers.push_back({source, strides[axis]});
    }
  }
  return strides;
}

bool fits(const c10::Scalar& value, c10::ScalarType dtype) {
  try {
    AT_DISPATCH_ALL_TYPES_AND3(c10::kBool, c10::kHalf, c10::kBFloat16, dtype, "fits", [&] { value.to<scalar_t>(); });
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

Indices withPairAxis(Indices sizes) {
  sizes.emplace_back(2);
  return sizes;
}

// `map` from the coordinates among `sizes`, with a further coordinate that it passes on.
IndexMap overPairs(const IndexMap& map, const Indices& sizes) {
  return mapOver(withPairAxis(sizes), [&](const Indices& at) {
    Mapped mapped = map({at.begin(), at.end() - 1});
    mapped.coordinates.push_back(at.back());
    return mapped;
  });
}

View overPairs(View view, const Indices& source) {
  view.map = overPairs(view.map, view.sizes);
  view.inverse = view.inverse ? std::optional(overPairs(*view.inverse, source)) : std::nullopt;
  view.sizes = withPairAxis(view.sizes);
  return view;
}

}  // namespace

Operand Operand::fresh(TensorView* value, c10::ScalarType dtype, const Indices& strides) {
  TSFUSER_ASSERT(value->rank() == static_cast<int>(strides.size()), "{} strides for a tensor of rank {}",
                 strides.size(), value->rank());
  auto state = std::make_shared<State>();
  state->dtype = dtype;
  state->sizes = value->sizes();
  state->strides = strides;
  state->storage = std::make_shared<Storage>(heldAs(value, dtype), strides, std::nullopt);
  return Operand(std::move(state));
}

Operand Operand::argument(Definition& definition, size_t k) {
  TensorView* input = definition.tensor(k);
  auto state = std::make_shared<State>();
  state->dtype = toScalarType(input->dtype());
  state->sizes = input->sizes();
  state->strides = stridesOf(definition, k);
  state->storage = std::make_shared<Storage>(cast(input, computeType(input->dtype())), state->strides, k);
  return Operand(std::move(state));
}

Operand Operand::onHost(std::shared_ptr<HostItem> item) {
  const c10::IValue& now = item->peek();
  auto state = std::make_shared<State>();
  if (now.isTensor()) {
    const at::Tensor& tensor = now.toTensor();
    TSFUSER_SUPPORT(isCpuScalar(tensor) && tensor.layout() == c10::kStrided,
                    "the host works only on 0-dim CPU tensors");
    state->dtype = tensor.scalar_type();
  } else {
    TSFUSER_SUPPORT(now.isInt() || now.isDouble() || now.isBool(), "a value of kind {} is not a real number",
                    now.tagKind());
    state->dtype = now.toScalar().type();
  }
  state->item = std::move(item);
  return Operand(std::move(state));
}

bool Operand::isNumber() const {
  return isHost() && !state_->item->peek().isTensor();
}

bool Operand::isHost() const {
  return state_->item != nullptr;
}

bool Operand::isWrapped() const {
  return isNumber() || (isHost() && state_->item->peek().toTensor().unsafeGetTensorImpl()->is_wrapped_number());
}

c10::ScalarType Operand::dtype() const {
  return state_->dtype;
}

const Indices& Operand::sizes() const {
  return state_->sizes;
}

const Indices& Operand::strides() const {
  return state_->strides;
}

const Index& Operand::offset() const {
  return state_->offset;
}

bool Operand::isEmpty() const {
  return std::find(sizes().begin(), sizes().end(), Index(0)) != sizes().end();
}

bool Operand::isConjugate() const {
  return state_->is_conjugate;
}

Operand Operand::reals() const {
  if (!isComplex() || isHost()) {
    return *this;
  }
  auto state = std::make_shared<State>(*state_);
  state->dtype = c10::toRealValueType(dtype());
  state->sizes = withPairAxis(sizes());
  for (Index& stride : state->strides) {
    stride = 2 * stride;
  }
  state->strides.emplace_back(1);
  state->offset = 2 * offset();
  state->is_conjugate = false;
  return Operand(std::move(state));
}

Operand Operand::asComplex(bool is_conjugate) const {
  TSFUSER_SUPPORT(dtype() == c10::kFloat || dtype() == c10::kDouble, "complex numbers are not made of {}",
                  c10::toString(dtype()));
  if (sizes().back() != 2) {  // it is a symbol
    specialize(sizes().back());
    return viewed(sliceView(sizes(), rank() - 1, 0, 2), strides(), offset()).asComplex(is_conjugate);
  }
  auto state = std::make_shared<State>(*state_);
  state->dtype = c10::toComplexType(dtype());
  state->sizes.pop_back();
  state->strides.pop_back();
  for (Index& stride : state->strides) {
    stride = stride / 2;
  }
  state->offset = offset() / 2;
  state->is_conjugate = is_conjugate;
  return Operand(std::move(state));
}

TensorView* Operand::as(c10::ScalarType dtype) const {
  TSFUSER_SUPPORT(!isComplex(), "it does not fuse for complex numbers");
  if (isHost()) {
    toDataType(state_->dtype);
    return state_->item->scalar(computeTypeOf(dtype));
  }
  TensorView* value = state_->storage->read(state_->chain);
  if (dtype == state_->dtype) {
    return value;
  }
  // A whole number or a truth value would show the digits that eager has dropped.
  return roundTo(c10::isFloatingType(dtype) ? value : roundTo(value, state_->dtype), dtype);
}

TensorView* Operand::roundedAs(c10::ScalarType dtype) const {
  return roundTo(isHost() ? as(dtype) : roundTo(value(), state_->dtype), dtype);
}

TensorView* Operand::checkedAs(c10::ScalarType dtype) const {
  TensorView* value = roundedAs(dtype);
  if (isHost() && dtype != state_->dtype && dtype != c10::kDouble && dtype != c10::kBool) {
    TSFUSER_CHECK(meets([dtype](const c10::Scalar& number) { return fits(number, dtype); }), "a number overflows {}",
                  c10::toString(dtype));
  }
  return value;
}

std::optional<c10::Scalar> Operand::literal() const {
  if (isHost() && state_->item->isLiteral()) {
    return scalarOf(state_->item->peek());
  }
  return std::nullopt;
}

bool Operand::meets(std::function<bool(const c10::Scalar&)> condition) const {
  const Operand answer = mapped([condition = std::move(condition)](const c10::Scalar& x) { return condition(x); });
  return answer.hostItem()->pin().toBool();
}

Operand Operand::mapped(std::function<c10::Scalar(const c10::Scalar&)> function) const {
  TSFUSER_SUPPORT(isHost(), "a value on the device is needed on the host");
  Definition& definition = state_->item->definition();
  if (const std::optional<c10::Scalar> number = literal()) {
    return onHost(std::make_shared<HostItem>(definition, definition.hostConstant(function(*number)), true));
  }
  const auto apply = [function = std::move(function)](std::vector<c10::IValue>& stack) {
    stack.back() = function(scalarOf(stack.back()));
  };
  return onHost(std::make_shared<HostItem>(definition, definition.hostCall(apply, {hostValue()}), false));
}

HostValue Operand::hostValue() const {
  TSFUSER_SUPPORT(isHost(), "a value on the device is needed on the host");
  return state_->item->host();
}

const std::shared_ptr<HostItem>& Operand::hostItem() const {
  return state_->item;
}

Operand Operand::viewed(View view, Indices strides, const Index& offset) const {
  TSFUSER_SUPPORT(!isHost(), "a 0-dim CPU tensor cannot be viewed on the device");
  auto state = std::make_shared<State>(*state_);
  state->sizes = view.sizes;
  state->strides = std::move(strides);
  state->offset = offset;
  state->chain = std::make_shared<ViewStep>(
      ViewStep{state_->chain, isComplex() ? overPairs(std::move(view), sizes()) : std::move(view)});
  return Operand(std::move(state));
}

Operand Operand::detached() const {
  Operand alias = viewed(identityView(sizes()), strides(), offset());
  alias.state_->chain->detaches = true;
  alias.state_->is_detached = true;
  return alias;
}

Storage* Operand::storage() const {
  return state_->storage.get();
}

bool Operand::isBase() const {
  return state_->chain == nullptr;
}

bool Operand::isDetached() const {
  return state_->is_detached;
}

void Operand::write(TensorView* value, bool bumps_version) const {
  TSFUSER_SUPPORT(!isHost(), "a 0-dim CPU tensor is written in place");
  TSFUSER_SUPPORT(!isComplex(), "a complex tensor is written in place");
  Indices geometry = sizes();
  geometry.insert(geometry.end(), strides().begin(), strides().end());
  geometry.push_back(offset());
  state_->storage->write(state_->chain, geometry, expand(heldAs(value, dtype()), sizes()), bumps_version);
}

DataType computeTypeOf(c10::ScalarType dtype) {
  return computeType(toDataType(dtype));
}

TensorView* roundTo(TensorView* value, c10::ScalarType dtype) {
  const DataType type = toDataType(dtype);
  // As in eager, a double reaches a 16-bit float by way of a float.
  TensorView* wide = cast(value, computeType(type));
  return is16BitFloat(type) && !comesFrom(wide, type) ? cast(cast(wide, type), DataType::Float) : wide;
}

}  // namespace tsfuser
