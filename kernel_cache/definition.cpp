#include "kernel_cache/definition.h"

#include <c10/core/InferenceMode.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>
#include <map>

#include "fuser/error.h"
#include "fuser/ops/inputs.h"
#include "fuser/ops/primitives.h"
#include "kernel_cache/options.h"
#include "kernel_cache/program/host_program.h"
#include "kernel_cache/program/signature.h"
#include "kernel_cache/program/size_policy.h"

namespace tsfuser {
namespace {

// The flags that follow from the expressions themselves, and so hold at every size.
Layout layoutOf(const Indices& sizes, Indices strides, const std::vector<bool>& is_broadcast) {
  Contiguity contiguity(sizes.size());
  Index dense_stride = 1;
  for (size_t k = sizes.size(); k-- > 0;) {
    if (is_broadcast[k]) {
      strides[k] = 0;
    } else {
      contiguity[k] = strides[k] == dense_stride;
      dense_stride = strides[k] * (sizes[k] == 0 ? Index(1) : sizes[k]);
    }
  }
  return {std::move(strides), std::move(contiguity)};
}

bool isDefinedTensor(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined();
}

}  // namespace

struct Definition::State {
  State(c10::ArrayRef<c10::IValue> values, const SizePolicy& sizes, Recipe& into)
      : arguments(values), policy(sizes), recipe(into), tensors(values.size()), host_arguments(values.size()) {}

  Device* deviceOf(c10::Device place) const {
    Device* given = recipe.options.device;
    return given != nullptr && given->torchDevice() == place ? given : deviceFor(place);
  }

  // A size or an int argument, as the policy has it.
  Index bind(const IntegerSource& source) {
    const int64_t value = source.read(arguments);
    const std::optional<SizePolicy::SizeClass> size_class = policy.classOf(source);
    if (!size_class && source.kind == IntegerSource::Kind::Size) {
      return value;  // 0 and 1 are in the signature
    }
    const auto [place, is_new] = bound.try_emplace({source.kind, source.argument, source.position}, value);
    if (!is_new) {
      return place->second;
    }
    Index& index = place->second;
    if (!size_class) {
      index = recipe.fusion.indices().symbol(value);
    } else if (size_class->is_symbolic) {
      const auto [symbol, is_first] = class_symbols.try_emplace(size_class->number);
      if (is_first) {
        symbol->second = recipe.fusion.indices().symbol(value, 2);
        // The signature keeps sizes above 1, but not ints.
        if (source.kind != IntegerSource::Kind::Size) {
          const Index any = recipe.fusion.indices().symbol(value);
          recipe.bindings.push_back({source, any});
          holds(any >= 2);
        }
      }
      index = symbol->second;
    }
    recipe.bindings.push_back({source, index});
    return index;
  }

  HostValue addHostStep(HostStep step) {
    recipe.host.push_back(std::move(step));
    return {static_cast<int>(recipe.host.size()) - 1};
  }

  TensorView* addParameter(const InputSource& source) {
    const FusionGuard guard(&recipe.fusion);
    TensorView* parameter = makeScalar(source.dtype);
    recipe.fusion.addInput(parameter);
    recipe.inputs.push_back(source);
    return parameter;
  }

  void checkWritable(size_t k) const {
    TSFUSER_SUPPORT(!arguments[k].toTensor().is_inference() || c10::InferenceMode::is_enabled(),
                    "argument {} is an inference tensor, and is written outside inference mode", k);
  }

  c10::ArrayRef<c10::IValue> arguments;
  const SizePolicy& policy;
  Recipe& recipe;
  bool cpu_scalars_are_on_host = true;

  Tensors tensors;
  std::vector<HostValue> host_arguments;
  std::map<std::tuple<IntegerSource::Kind, int, int>, Index> bound;
  std::map<int, Index> class_symbols;
  std::unordered_map<Index, HostValue> host_integers;
  std::map<std::pair<int, DataType>, TensorView*> scalars;
  TensorView* random_key = nullptr;
  TensorView* random_offset = nullptr;
};

Definition::Definition(c10::ArrayRef<c10::IValue> arguments, const SizePolicy& policy, Recipe& recipe)
    : state_(std::make_unique<State>(arguments, policy, recipe)) {
  state_->cpu_scalars_are_on_host = state_->deviceOf(c10::kCPU) == nullptr || options().emulator.host_scalars ||
                                    std::any_of(arguments.begin(), arguments.end(), [](const auto& value) {
                                      return isDefinedTensor(value) && !value.toTensor().is_cpu();
                                    });
  for (size_t k = 0; k < arguments.size() && !recipe.place; ++k) {
    if (isDefinedTensor(arguments[k]) && !isHostTensor(k)) {
      recipe.place = arguments[k].toTensor().device();
    }
  }
}

Definition::~Definition() = default;

Fusion& Definition::fusion() {
  return state_->recipe.fusion;
}

Recipe& Definition::recipe() {
  return state_->recipe;
}

c10::ArrayRef<c10::IValue> Definition::arguments() const {
  return state_->arguments;
}

void Definition::useDevice(c10::Device device) {
  if (device.is_cpu()) {
    device = c10::kCPU;
  } else if (device.is_cuda() && !device.has_index()) {
    const auto current = [](std::vector<c10::IValue>& stack) {
      stack.emplace_back(c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice());
    };
    device = pin(hostCall(current, {})).toDevice();
  }
  Recipe& recipe = state_->recipe;
  recipe.place = recipe.place.value_or(device);
  TSFUSER_SUPPORT(device == *recipe.place, "there are tensors on both {} and {}", recipe.place->str(), device.str());
  if (recipe.device == nullptr) {
    recipe.device = state_->deviceOf(device);
    TSFUSER_SUPPORT(recipe.device != nullptr, "tensors on {} are left to PyTorch{}", device.str(),
                    device.is_cpu() ? " unless TSFUSER_EMULATE=1" : "");
  }
}

bool Definition::isHostTensor(size_t k) const {
  if (!isDefinedTensor(state_->arguments[k])) {
    return false;
  }
  const at::Tensor& tensor = state_->arguments[k].toTensor();
  return tensor.is_cpu() && tensor.dim() == 0 &&
         (state_->cpu_scalars_are_on_host || tensor.unsafeGetTensorImpl()->is_wrapped_number());
}

TensorView* Definition::tensor(size_t k) {
  if (state_->tensors.at(k) == nullptr) {
    auto [sizes, layout] = describe(k);
    addTensor(k, sizes, std::move(layout));
  }
  return state_->tensors[k];
}

std::pair<Indices, Layout> Definition::describe(size_t k, const std::optional<Indices>& given) {
  TSFUSER_SUPPORT(isDefinedTensor(state_->arguments.at(k)), "argument {} is not a tensor", k);
  const at::Tensor& tensor = state_->arguments[k].toTensor();
  useDevice(tensor.device());
  TSFUSER_SUPPORT(alignmentOf(tensor) >= sizeOf(toDataType(tensor.scalar_type())),
                  "the elements of argument {} are not aligned", k);
  const int argument = static_cast<int>(k);
  const int rank = static_cast<int>(tensor.dim());
  TSFUSER_CHECK(!given || static_cast<int>(given->size()) == rank, "argument {} has rank {}, not {}", k, rank,
                given->size());

  Indices sizes;
  for (int axis = 0; axis < rank; ++axis) {
    const IntegerSource source{IntegerSource::Kind::Size, argument, axis};
    sizes.push_back(given ? (*given)[axis] : state_->bind(source));
    if (given) {
      TSFUSER_CHECK(tensor.size(axis) == sizes.back().hint(), "axis {} of argument {} has size {}, not {}", axis, k,
                    tensor.size(axis), sizes.back().hint());
      state_->recipe.bindings.push_back({source, sizes.back()});
    }
  }

  Indices strides(rank, 0);
  std::vector<bool> is_broadcast(rank, true);
  Index dense_stride = 1;
  const TensorPattern pattern = patternOf(tensor);
  for (auto entry = pattern.rbegin(); entry != pattern.rend(); ++entry) {
    const int axis = entry->axis;
    if (entry->kind == AxisPattern::Kind::One || entry->kind == AxisPattern::Kind::Expanded) {
      continue;
    }
    is_broadcast[axis] = false;
    strides[axis] = entry->is_dense ? dense_stride : fusion().indices().symbol(tensor.stride(axis), 1);
    if (!entry->is_dense) {
      state_->recipe.bindings.push_back({{IntegerSource::Kind::Stride, argument, axis}, strides[axis]});
    }
    dense_stride = entry->kind == AxisPattern::Kind::Empty ? strides[axis] : strides[axis] * sizes[axis];
  }
  Layout layout = layoutOf(sizes, std::move(strides), is_broadcast);
  layout.alignment = alignmentOf(tensor);
  return {std::move(sizes), std::move(layout)};
}

TensorView* Definition::addTensor(size_t k, const Indices& sizes, Layout layout) {
  const FusionGuard guard(&fusion());
  const DataType dtype = toDataType(state_->arguments[k].toTensor().scalar_type());
  TensorView* input = makeStridedTensor(sizes, std::move(layout), dtype);
  fusion().addInput(input);
  state_->recipe.inputs.push_back({InputSource::Kind::Tensor, static_cast<int>(k), dtype});
  return state_->tensors.at(k) = input;
}

HostValue Definition::hostArgument(size_t k) {
  HostValue& value = state_->host_arguments.at(k);
  if (value.slot < 0) {
    HostStep step;
    step.kind = HostStep::Kind::Argument;
    step.argument = static_cast<int>(k);
    step.value = state_->arguments[k];
    value = state_->addHostStep(std::move(step));
  }
  return value;
}

HostValue Definition::hostConstant(c10::IValue value) {
  HostStep step;
  step.value = std::move(value);
  return state_->addHostStep(std::move(step));
}

HostValue Definition::hostInteger(const Index& value) {
  const auto [place, is_new] = state_->host_integers.try_emplace(value);
  if (is_new) {
    HostStep step;
    step.kind = value.isConstant() ? HostStep::Kind::Constant : HostStep::Kind::Integer;
    step.integer = value;
    step.value = value.hint();
    place->second = state_->addHostStep(std::move(step));
  }
  return place->second;
}

HostValue Definition::hostCall(HostFunction function, const std::vector<HostValue>& operands) {
  Recipe& recipe = state_->recipe;
  std::vector<c10::IValue> stack;
  bool is_constant = !operands.empty();
  for (const HostValue operand : operands) {
    stack.push_back(peek(operand));
    is_constant = is_constant && recipe.host[operand.slot].kind == HostStep::Kind::Constant;
  }
  try {
    function(stack);
  } catch (const std::exception&) {
    recipe.host_call_threw = true;
    throw;
  }
  TSFUSER_ASSERT(stack.size() == 1, "a host function left {} results", stack.size());
  if (is_constant && !stack[0].isTensor()) {
    return hostConstant(std::move(stack[0]));
  }
  HostStep step;
  step.kind = HostStep::Kind::Call;
  step.function = std::move(function);
  step.operands = operands;
  step.value = std::move(stack[0]);
  return state_->addHostStep(std::move(step));
}

const c10::IValue& Definition::peek(HostValue value) const {
  return state_->recipe.host.at(value.slot).value;
}

const c10::IValue& Definition::pin(HostValue value) {
  HostStep& step = state_->recipe.host.at(value.slot);
  TSFUSER_SUPPORT(!isDefinedTensor(step.value) || (step.value.toTensor().is_cpu() && step.value.toTensor().dim() == 0),
                  "the values of a tensor decide what is computed");
  if (step.kind == HostStep::Kind::Integer) {
    specialize(step.integer);
  } else {
    step.is_pinned = true;
  }
  return step.value;
}

Index Definition::integer(HostValue value) {
  const HostStep& step = state_->recipe.host.at(value.slot);
  if (step.kind == HostStep::Kind::Integer) {
    return step.integer;
  }
  if (step.kind == HostStep::Kind::Argument && step.value.isInt()) {
    return state_->bind({IntegerSource::Kind::Integer, step.argument, 0});
  }
  return std::get<int64_t>(convertNumber(toNumber(pin(value)), DataType::Int64));
}

Indices Definition::integers(HostValue list) {
  const HostStep& step = state_->recipe.host.at(list.slot);
  const bool is_argument = step.kind == HostStep::Kind::Argument && step.value.isIntList();
  Indices values;
  for (const c10::IValue& element : (is_argument ? step.value : pin(list)).toListRef()) {
    const IntegerSource source{IntegerSource::Kind::ListElement, step.argument, static_cast<int>(values.size())};
    values.push_back(is_argument ? state_->bind(source) : Index(element.toInt()));
  }
  return values;
}

Index Definition::symbol(size_t k, int64_t lowest) {
  const Index symbol = fusion().indices().symbol(state_->arguments.at(k).toInt(), lowest);
  state_->recipe.bindings.push_back({{IntegerSource::Kind::Integer, static_cast<int>(k), 0}, symbol});
  return symbol;
}

TensorView* Definition::scalar(HostValue value, DataType dtype) {
  TSFUSER_ASSERT(!is16BitFloat(dtype), "a scalar is not a 16-bit float");
  TensorView*& scalar = state_->scalars[{value.slot, dtype}];
  if (scalar == nullptr) {
    const HostStep& step = state_->recipe.host.at(value.slot);
    const Number number = toNumber(step.value);
    const FusionGuard guard(&fusion());
    scalar = step.kind == HostStep::Kind::Constant
                 ? constant(number, dtype)
                 : state_->addParameter({InputSource::Kind::Scalar, value.slot, dtype});
  }
  return scalar;
}

TensorView* Definition::rawScalar(size_t k, DataType dtype) {
  return state_->addParameter({InputSource::Kind::Bits, static_cast<int>(k), dtype});
}

std::pair<TensorView*, TensorView*> Definition::drawRandom() {
  const auto resolved = [&](InputSource::Kind value, InputSource::Kind address) {
    return elementwise(Op::Resolve, {state_->addParameter({value}), state_->addParameter({address})}, DataType::Int64);
  };
  if (state_->random_key == nullptr) {
    state_->random_key = resolved(InputSource::Kind::Seed, InputSource::Kind::SeedAddress);
    state_->random_offset = resolved(InputSource::Kind::Offset, InputSource::Kind::OffsetAddress);
  }
  const FusionGuard guard(&fusion());
  const int64_t skipped = kOffsetPerDraw * state_->recipe.random_draws++;
  TensorView* offset = state_->random_offset;
  return {state_->random_key,
          skipped == 0 ? offset : elementwise(Op::Add, {offset, constant(skipped, DataType::Int64)}, DataType::Int64)};
}

Memory Definition::argumentMemory(size_t k) {
  return {static_cast<int>(k)};
}

Memory Definition::materialize(TensorView* value, const Indices& strides) {
  Domain axes;
  for (const Index& size : value->sizes()) {
    axes.push_back(fusion().newAxis(size == 1 ? IterType::Broadcast : IterType::Iteration, size));
  }
  Expr copy;
  copy.operands = {value};
  return allocate(fusion().define(fusion().newTensor(value->dtype(), axes), std::move(copy)), strides);
}

Memory Definition::allocate(TensorView* output, const Indices& strides) {
  Recipe& recipe = state_->recipe;
  TSFUSER_ASSERT(recipe.device != nullptr, "a tensor is made before any device is named");
  const Indices sizes = output->sizes();
  TSFUSER_ASSERT(strides.size() == sizes.size(), "{} strides for rank {}", strides.size(), sizes.size());
  const Memory memory{static_cast<int>(state_->arguments.size() + recipe.allocations.size())};
  recipe.allocations.push_back({output, strides});
  if (std::count(sizes.begin(), sizes.end(), Index(0)) == 0) {
    std::vector<bool> is_broadcast;
    std::transform(sizes.begin(), sizes.end(), std::back_inserter(is_broadcast), [](const Index& n) { return n == 1; });
    output->setLayout(layoutOf(sizes, strides, is_broadcast));
    fusion().addOutput(output);
    recipe.outputs.push_back(memory);
  }
  return memory;
}

void Definition::writeArgument(size_t k, TensorView* values, IndexMap map) {
  storeInArgument(k, write(tensor(k), values, std::move(map)));
}

void Definition::storeInArgument(size_t k, TensorView* output) {
  state_->checkWritable(k);
  Recipe& recipe = state_->recipe;
  if (std::count(recipe.written.begin(), recipe.written.end(), k) == 0) {
    recipe.written.push_back(static_cast<int>(k));
  }
  const Indices sizes = output->sizes();
  if (std::count(sizes.begin(), sizes.end(), Index(0)) == 0) {
    fusion().addOutput(output);
    recipe.outputs.push_back(argumentMemory(k));
  }
}

void Definition::bumpVersion(size_t k, int count) {
  state_->checkWritable(k);
  state_->recipe.version_bumps.emplace_back(static_cast<int>(k), count);
}

void Definition::returnTensor(Memory memory) {
  state_->recipe.results.push_back({Recipe::Result::Kind::Tensor, memory.id});
}

void Definition::returnView(Memory memory, const Indices& sizes, const Indices& strides, const Index& offset,
                            bool detached) {
  state_->recipe.results.push_back({Recipe::Result::Kind::View, memory.id, sizes, strides, offset, detached});
}

void Definition::returnHost(HostValue value) {
  state_->recipe.results.push_back({Recipe::Result::Kind::Host, value.slot});
}

}  // namespace tsfuser
