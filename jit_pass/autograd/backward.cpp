#include "jit_pass/autograd/backward.h"

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/bit_cast.h>

#include <map>

#include "fuser/ir/layout.h"
#include "fuser/ir/view_origin.h"
#include "fuser/ops/library.h"
#include "fuser/ops/primitives.h"
#include "jit_pass/autograd/aten_evaluator.h"
#include "jit_pass/call_log.h"
#include "kernel_cache/arguments/signature.h"
#include "kernel_cache/definition/build_record.h"
#include "kernel_cache/options.h"
#include "kernel_cache/stats.h"

namespace tsfuser {
namespace {

// `gradient` as a tensor of `dtype`. A seed or a library step's result that was only widened on its way is itself
// again.
TensorView* narrowed(TensorView* gradient, DataType dtype) {
  if (is16BitFloat(dtype) && isWidenedFrom(*gradient, dtype)) {
    return asStored(gradient, dtype);
  }
  const bool is_widened = gradient->isMadeBy(Op::Cast) && gradient->operand()->dtype() == dtype;
  return is_widened ? gradient->operand() : cast(gradient, dtype);
}

// The number of type `dtype` that a kernel finds in a parameter with these bits.
Number numberIn(int64_t bits, DataType dtype) {
  if (dtype == DataType::Float) {
    return double{c10::bit_cast<float>(static_cast<uint32_t>(bits))};
  }
  return dtype == DataType::Double ? Number(c10::bit_cast<double>(bits)) : convertNumber(bits, dtype);
}

// vmap and the other transforms act through the tensors that they have wrapped. Kernels refuse those anyway, so the
// mere presence of a transform need not keep a backward pass over plain tensors from fusing.
c10::impl::LocalDispatchKeySet withoutTransforms() {
  constexpr c10::DispatchKeySet kTransforms(
      {c10::DispatchKey::VmapMode, c10::DispatchKey::FuncTorchDynamicLayerFrontMode,
       c10::DispatchKey::FuncTorchDynamicLayerBackMode, c10::DispatchKey::FuncTorchVmapMode});
  c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  keys.included_ = keys.included_ - kTransforms;
  return keys;
}

}  // namespace

Backward::Backward(Definition& forward, NodePlan plan)
    : wiring_(wire(forward, plan)),
      derivative_(std::move(plan.derivative)),
      device_(*forward.record().torch_device),
      program_([this](Definition& backward) { define(backward); }, ownLifetimes(), forward.record().options) {
  for (const Index& symbol : derivative_->symbols()) {
    lowest_.push_back(symbol.lowest());
  }
  size_t next_parameter = wiring_.integer_count;
  size_t next_tensor = next_parameter + wiring_.parameters.size();
  for (const NodePlan::Saved& saved : plan.saved) {
    const bool is_parameter = saved.holder->memoryType() == MemoryType::Parameter;
    saved_.push_back(is_parameter ? Saved{next_parameter++, saved.holder->dtype()}
                                  : Saved{next_tensor++, std::nullopt});
  }
  for (size_t k = 0; k < plan.sources.size(); ++k) {
    sources_.push_back({plan.sources[k]->dtype(), {}});
    for (const AxisPattern& axis : patternOf(forward.arguments()[wiring_.edges[k]].toTensor())) {
      sources_.back().order.push_back(axis.axis);
    }
  }
}

// For higher derivatives. Forward's node still holds what it saved, and autograd may add to a gradient in place.
Lifetimes Backward::ownLifetimes() const {
  Lifetimes lifetimes;
  lifetimes.inputs.assign(firstSeed(), Lifetime::Retained);
  lifetimes.inputs.resize(firstSeed() + wiring_.seeded.size(), Lifetime::Stays);
  return lifetimes;
}

Tensors Backward::addGradients(Fusion& fusion, c10::ArrayRef<c10::IValue> arguments, const Intake& intake) const {
  const auto tensor = [&](size_t k, const Indices& sizes) {
    return arguments[k].isNone() ? nullptr : intake.tensor(k, sizes);
  };
  Derivative::Arguments given;
  for (size_t k = 0; k < lowest_.size(); ++k) {
    given.symbols.push_back(intake.symbol(k, lowest_[k]));
  }
  given.saved = [&](size_t k, const Indices& sizes) {
    const auto& [argument, parameter_type] = saved_[k];
    return parameter_type ? intake.scalar(argument, *parameter_type) : tensor(argument, sizes);
  };
  given.seeds = [&](size_t k, const Indices& sizes) { return tensor(firstSeed() + k, sizes); };
  for (const c10::IValue& edge : arguments.slice(firstSeed() + wiring_.seeded.size())) {
    given.wanted.push_back(!edge.isNone());
  }
  return derivative_->build(fusion, given);
}

void Backward::define(Definition& backward) const {
  std::unordered_map<const TensorView*, size_t> seed_arguments;
  Intake intake;
  intake.symbol = [&](size_t k, int64_t lowest) { return backward.symbol(k, lowest); };
  intake.scalar = [&](size_t k, DataType dtype) { return backward.rawScalar(k, dtype); };
  // Sizes are forward's own expressions, so that backward is as specialised as forward is, and no more.
  intake.tensor = [&](size_t k, const Indices& sizes) {
    TensorView* tensor = backward.addTensor(k, sizes, backward.describe(k, sizes).second);
    if (k >= firstSeed()) {
      seed_arguments.emplace(tensor, k);
    }
    return tensor;
  };

  const Tensors gradients = addGradients(backward.fusion(), backward.arguments(), intake);
  // As in eager, the terms of a sum share one gradient.
  std::map<std::tuple<const TensorView*, DataType, std::vector<int>>, Memory> made;
  for (size_t k = 0; k < gradients.size(); ++k) {
    if (gradients[k] == nullptr) {
      backward.returnHost(backward.hostConstant(c10::IValue()));
      continue;
    }
    const auto [place, is_new] = made.try_emplace({gradients[k], sources_[k].dtype, sources_[k].order});
    if (is_new) {
      TensorView* gradient = narrowed(gradients[k], sources_[k].dtype);
      const auto seed = seed_arguments.find(gradient);
      place->second = seed != seed_arguments.end()
                          ? backward.argumentMemory(seed->second)
                          : backward.materialize(gradient, stridesInOrder(gradient->sizes(), sources_[k].order));
    }
    backward.returnTensor(place->second);
  }
}

std::vector<at::Tensor> Backward::run(c10::ArrayRef<c10::IValue> arguments) {
  c10::SmallVector<c10::IValue, 8> results;
  if (!runFused(arguments, results)) {
    counters().fallbacks.fetch_add(1, std::memory_order_relaxed);
    return runUnfused(arguments);
  }
  std::vector<at::Tensor> gradients(results.size());
  for (size_t k = 0; k < gradients.size(); ++k) {
    if (results[k].isTensor()) {
      gradients[k] = std::move(results[k]).toTensor();
    }
  }
  return gradients;
}

// A Program refuses what fails to compile. Backward writes only fresh tensors, so it may start again after a failed
// launch too. PyTorch's own errors, out of memory among them, are of other types than these, and reach the caller.
bool Backward::runFused(c10::ArrayRef<c10::IValue> arguments, c10::SmallVectorImpl<c10::IValue>& results) {
  CallLog* const log = CallLog::current();
  const CallLog::Mark start = log != nullptr ? log->mark() : CallLog::Mark();
  std::string refusal;
  const auto report = [&](const std::exception& error) {
    if (options().strict) {
      throw;
    }
    TORCH_WARN_ONCE("tsfuser runs a backward pass unfused: ", error.what());
    refusal = error.what();
  };
  try {
    const c10::impl::ForceDispatchKeyGuard keys(withoutTransforms());
    if (program_.run(arguments, results) == Outcome::Done) {
      if (log != nullptr) {
        log->addBackward(start);
      }
      return true;
    }
    refusal = lastRefusal();
  } catch (const std::runtime_error& error) {
    report(error);
  } catch (const std::logic_error& error) {
    report(error);
  }
  if (log != nullptr) {
    log->refuseBackward(refusal);
  }
  return false;
}

std::vector<at::Tensor> Backward::runUnfused(c10::ArrayRef<c10::IValue> arguments) const {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorValues inputs;
  Intake intake;
  intake.symbol = [&](size_t k, int64_t /*lowest*/) { return arguments[k].toInt(); };
  intake.scalar = [&](size_t k, DataType dtype) { return constant(numberIn(arguments[k].toInt(), dtype), dtype); };
  intake.tensor = [&](size_t k, const Indices& sizes) {
    const at::Tensor& value = arguments[k].toTensor();
    TensorView* input = fusion.newTensor(toDataType(value.scalar_type()), newAxes(fusion, sizes));
    inputs.emplace(input, value);
    return input;
  };

  Tensors present;
  std::vector<size_t> edges;
  const Tensors wanted = addGradients(fusion, arguments, intake);
  for (size_t k = 0; k < wanted.size(); ++k) {
    if (wanted[k] != nullptr) {
      present.push_back(cast(wanted[k], sources_[k].dtype));
      edges.push_back(k);
    }
  }
  std::vector<at::Tensor> values = evaluateWithAten(present, std::move(inputs), device_);
  std::vector<at::Tensor> gradients(wanted.size());
  for (size_t k = 0; k < edges.size(); ++k) {
    gradients[edges[k]] = std::move(values[k]);
  }
  return gradients;
}

}  // namespace tsfuser
