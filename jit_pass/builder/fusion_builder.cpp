#include "jit_pass/builder/fusion_builder.h"

#include <ATen/core/function_schema.h>

#include <algorithm>

#include "fuser/ir/clone.h"
#include "fuser/ops/rounding.h"
#include "jit_pass/builder/autocast.h"
#include "jit_pass/builder/in_place.h"
#include "jit_pass/builder/storage.h"
#include "kernel_cache/definition/build_record.h"
#include "kernel_cache/options.h"

namespace tsfuser {
namespace {

bool holdsTensor(const SymbolicValue& value) {
  if (value.isTensor() || !value.isList() || value.hostItem()) {
    return value.isTensor();
  }
  return std::any_of(value.elements().begin(), value.elements().end(), holdsTensor);
}

bool holdsComplex(const SymbolicValue& value) {
  if (value.isTensor() || !value.usesDevice()) {
    return value.isTensor() && value.operand().isComplex();
  }
  return std::any_of(value.elements().begin(), value.elements().end(), holdsComplex);
}

bool isAllOnHost(const SymbolicValues& arguments) {
  return std::none_of(arguments.begin(), arguments.end(), std::mem_fn(&SymbolicValue::usesDevice)) &&
         std::any_of(arguments.begin(), arguments.end(), holdsTensor);
}

bool isConversion(const OpInstance& op) {
  return op.schema != nullptr && (op.schema->name() == "aten::to" || op.schema->name() == "aten::type_as");
}

TensorView* stored(TensorView* value, const Operand& tensor) {
  return cast(value, toDataType(tensor.dtype()));
}

}  // namespace

FusionBuilder::FusionBuilder(Definition& definition) : definition_(definition), scope_(&definition.fusion()) {
  for (size_t k = 0; k < definition.arguments().size(); ++k) {
    arguments_.push_back(makeArgument(k));
  }
}

SymbolicValue FusionBuilder::makeArgument(size_t k) {
  const c10::IValue& given = definition_.arguments()[k];
  if (!given.isTensor() || !given.toTensor().defined() || definition_.isHostTensor(k)) {
    return SymbolicValue::onHost(definition_, definition_.hostArgument(k), given.isNone());
  }
  device_ = given.toTensor().device();
  return Operand::argument(definition_, k);
}

// Whether the op copies a host tensor to a device that has kernels, which then becomes the kernels' device.
bool FusionBuilder::movesHostTensor(const OpInstance& op, const SymbolicValues& arguments) {
  if (!isConversion(op) || !arguments[0].isTensor() || arguments[0].usesDevice()) {
    return false;
  }
  const std::optional<int> k = op.schema->argumentIndexWithName("device");
  if (!k) {
    const std::optional<int> other = op.schema->argumentIndexWithName("other");
    return other && arguments[*other].usesDevice();
  }
  if (arguments[*k].isNone()) {
    return false;
  }
  const c10::Device target = arguments[*k].pin().toDevice();
  if (!target.is_cuda() && !(target.is_cpu() && options().emulate && options().emulator.separate_memory)) {
    return false;
  }
  definition_.useDevice(target);
  device_ = definition_.record().torch_device;
  return true;
}

SymbolicValues FusionBuilder::apply(const OpInstance& op, SymbolicValues arguments) {
  const OpEntry& entry = op.entry;
  TSFUSER_SUPPORT(entry.row->build != nullptr, "PyTorch's libraries run this op");
  if (movesHostTensor(op, arguments)) {
    const Operand number = arguments[0].operand();  // it reaches the kernels as a parameter
    arguments[0] = Operand::fresh(number.value(), number.dtype(), {});
  }
  const bool runs_on_host = entry.kind != OpKind::Host && isAllOnHost(arguments);
  if (device_ && !runs_on_host) {
    applyAutocast(op, device_->type(), arguments);
  }

  Call call(definition_, device_, op, std::move(arguments));
  if (runs_on_host) {
    TSFUSER_SUPPORT(entry.kind != OpKind::Random && (op.schema == nullptr || !op.schema->is_mutable()),
                    "a 0-dim CPU tensor is written in place, or drawn at random");
    call.runOnHost();
  } else if (entry.kind != OpKind::Host &&
             std::any_of(call.arguments().begin(), call.arguments().end(), holdsComplex)) {
    TSFUSER_SUPPORT(entry.row->build_complex && !entry.derived, "it does not fuse for complex numbers");
    entry.row->build_complex(call);
  } else {
    entry.row->build(call);
  }
  return entry.derived ? SymbolicValues{finishInPlace(call)} : call.results();
}

void FusionBuilder::finish(const SymbolicValues& results) {
  for (const SymbolicValue& argument : arguments_) {
    if (argument.usesDevice()) {
      storeWrites(argument.operand());
    }
  }
  for (const SymbolicValue& result : results) {
    addResult(result);
  }
  Fusion& fusion = definition_.fusion();
  resolveRoundings(fusion);
  // A row that left out a check of sizes must not get to read past an operand.
  for (size_t k = 0; k < fusion.exprCount(); ++k) {
    checkOperandSizes(*fusion.expr(k)->output, [](const Index& size) { return size; });
  }
}

void FusionBuilder::storeWrites(const Operand& argument) {
  Storage& storage = *argument.storage();
  for (Storage::Store& store : storage.stores()) {
    definition_.writeArgument(*storage.argument(), stored(store.values, argument), std::move(store.map));
  }
  if (storage.versionBumps() > 0) {
    definition_.bumpVersion(*storage.argument(), storage.versionBumps());
  }
}

Memory FusionBuilder::memoryOf(const Operand& tensor) {
  Storage& storage = *tensor.storage();
  const auto [entry, is_new] = memories_.try_emplace(&storage);
  if (is_new) {
    entry->second = storage.argument()
                        ? definition_.argumentMemory(*storage.argument())
                        : definition_.materialize(stored(storage.read(nullptr), tensor), storage.strides());
  }
  return entry->second;
}

void FusionBuilder::addResult(const SymbolicValue& value) {
  if (!value.usesDevice()) {
    definition_.returnHost(value.host());
    return;
  }
  TSFUSER_SUPPORT(value.isTensor(), "a list of tensors is returned");
  const Operand tensor = value.operand();
  if (tensor.isBase()) {
    definition_.returnTensor(memoryOf(tensor));
  } else {
    definition_.returnView(memoryOf(tensor), tensor.sizes(), tensor.strides(), tensor.offset(), tensor.isDetached());
  }
}

}  // namespace tsfuser
