#include "kernel_cache/fusion_executor.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>

#include "fuser/error.h"
#include "fuser/ir/clone.h"
#include "fuser/ir/layout.h"
#include "fuser/ops/primitives.h"
#include "kernel_cache/program/plan.h"

namespace tsfuser {
namespace {

void checkContiguity(const std::string& label, const TensorView& declared, const at::Tensor& tensor) {
  // The stride of an axis of size 1 means nothing, so a gap may hide behind one that is not declared contiguous.
  constexpr int64_t kUnknown = -1;
  int64_t dense_stride = 1;
  for (int axis = declared.rank(); tensor.numel() > 0 && axis-- > 0;) {
    const std::optional<bool> flag = declared.layout().contiguity[axis];
    if (flag && tensor.size(axis) > 1) {
      TSFUSER_CHECK(!*flag || dense_stride == kUnknown || tensor.stride(axis) == dense_stride,
                    "axis {} of {} was declared contiguous, but the tensor has sizes [{}] and strides [{}]", axis,
                    label, fmt::join(tensor.sizes(), ", "), fmt::join(tensor.strides(), ", "));
      dense_stride = tensor.stride(axis) * tensor.size(axis);
    } else if (flag == false) {
      dense_stride = kUnknown;
    }
  }
}

const at::Tensor& checkTensor(Definition& definition, size_t k, const std::string& label, const TensorView& declared) {
  const c10::IValue& argument = definition.arguments()[k];
  TSFUSER_CHECK(argument.isTensor() && argument.toTensor().defined(), "{} must be a tensor, not {}", label,
                argument.isTensor() ? "an undefined one" : argument.tagKind());
  const at::Tensor& tensor = argument.toTensor();
  TSFUSER_CHECK(tensor.dim() == declared.rank(), "{} has rank {}, not {}", label, tensor.dim(), declared.rank());
  for (int axis = 0; axis < declared.rank(); ++axis) {
    TSFUSER_CHECK(declared.sizes()[axis] != 1 || tensor.size(axis) == 1, "axis {} of {} has size {}, not 1", axis,
                  label, tensor.size(axis));
  }
  TSFUSER_CHECK(tensor.scalar_type() == toScalarType(declared.dtype()), "{} has dtype {}, not {}", label,
                c10::toString(tensor.scalar_type()), c10::toString(toScalarType(declared.dtype())));
  try {
    definition.useDevice(tensor.device());
  } catch (const Unsupported& error) {
    throw UserError(fmt::format("{} is on {}: {}", label, tensor.device().str(), error.what()));
  }
  return tensor;
}

TensorView* bindScalar(Definition& definition, size_t k, const std::string& label, DataType dtype) {
  const c10::IValue& argument = definition.arguments()[k];
  const bool is_host_tensor = argument.isTensor() && argument.toTensor().defined() && argument.toTensor().is_cpu() &&
                              argument.toTensor().dim() == 0;
  TSFUSER_CHECK(argument.isDouble() || argument.isInt() || argument.isBool() || is_host_tensor,
                "{} must be a number or a 0-dim CPU tensor, not {}", label, argument.tagKind());
  const HostValue value = definition.hostArgument(k);
  TSFUSER_CHECK(isFloating(dtype) || !std::holds_alternative<double>(toNumber(definition.peek(value))),
                "{} has type {}, but was given a float", label, typeName(dtype));
  return cast(definition.scalar(value, computeType(dtype)), dtype);
}

TensorView* bindInput(Definition& definition, size_t k, const TensorView& declared) {
  const std::string label = fmt::format("input {} ({})", k, declared.name());
  if (declared.memoryType() == MemoryType::Parameter || (declared.rank() == 0 && definition.isHostTensor(k))) {
    return bindScalar(definition, k, label, declared.dtype());
  }
  checkContiguity(label, declared, checkTensor(definition, k, label, declared));
  auto [sizes, layout] = definition.describe(k);
  // The schedule was written for the declared axes, so none of those becomes a broadcast.
  const Domain axes = declared.axes();
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (!axes[axis]->isBroadcast() && !layout.contiguity[axis]) {
      layout.contiguity[axis] = false;
    }
  }
  return definition.addTensor(k, sizes, std::move(layout));
}

// Ops such as slice and reshape answered their questions for example sizes. The inputs must give the same answers.
void checkAssumptions(const Fusion& fusion, const Tensors& inputs) {
  std::unordered_map<Index, Index> given;
  for (size_t k = 0; k < inputs.size(); ++k) {
    const Indices declared = fusion.inputs()[k]->sizes();
    const Indices sizes = inputs[k]->sizes();
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      given.emplace(declared[axis], sizes[axis]);
    }
  }
  for (const Index& guard : fusion.indices().guards()) {
    std::vector<std::string> values;
    bool is_about_inputs = true;
    forEachPart(guard, [&](const Index& part) {
      if (const auto found = given.find(part); found != given.end()) {
        values.push_back(fmt::format("{} is {}", toString(part), found->second.hint()));
      } else if (isKind(part, IndexKind::Symbol)) {
        is_about_inputs = false;
      }
    });
    TSFUSER_CHECK(!is_about_inputs || holds(substitute(guard, [&](const Index& size) { return given.at(size); })),
                  "an op of the Fusion, such as a slice or a reshape, was built for sizes where {}, but {}",
                  toString(guard), fmt::join(values, " and "));
  }
}

// Dense strides for `sizes`, in the order of the declared output's.
Indices outputStrides(const TensorView& declared, const Indices& sizes) {
  std::vector<int64_t> example_sizes;
  std::vector<int64_t> example_strides;
  for (size_t k = 0; k < sizes.size(); ++k) {
    example_sizes.push_back(declared.sizes()[k] == 1 ? 1 : 2);
    example_strides.push_back(declared.definition() == nullptr ? 1 : declared.layout().strides[k].hint());
  }
  return stridesInOrder(sizes, computeStrideOrder(example_sizes, example_strides));
}

void fillSupplied(Definition& definition, size_t k, const std::string& label, TensorView* output) {
  const at::Tensor& tensor = checkTensor(definition, k, label, *output);
  std::vector<int64_t> expected;
  for (const Index& size : output->sizes()) {
    expected.push_back(size.hint());
  }
  TSFUSER_CHECK(tensor.sizes() == expected, "{} has sizes [{}], not [{}]", label, fmt::join(tensor.sizes(), ", "),
                fmt::join(expected, ", "));
  output->setLayout(definition.describe(k, output->sizes()).second);
  definition.storeInArgument(k, output);
  definition.bumpVersion(k, 1);
  definition.returnTensor(definition.argumentMemory(k));
}

void returnWritten(Definition& definition, TensorView* write) {
  const Tensors& inputs = definition.fusion().inputs();
  const auto target = std::find(inputs.begin(), inputs.end(), write->definition()->operands[0]);
  TSFUSER_CHECK(target != inputs.end() && (*target)->memoryType() == MemoryType::Global,
                "{} is written to an input that is not in device memory", write->name());
  const int k = definition.record().inputs[target - inputs.begin()].number;
  definition.storeInArgument(k, write);
  definition.bumpVersion(k, 1);
  definition.returnTensor(definition.argumentMemory(k));
}

c10::Device defaultDevice(const ExecutorOptions& options) {
  if (options.device != nullptr) {
    return options.device->torchDevice();
  }
  const bool has_gpu =
      c10::impl::hasDeviceGuardImpl(c10::kCUDA) && c10::impl::getDeviceGuardImpl(c10::kCUDA)->deviceCount() > 0;
  return has_gpu ? c10::kCUDA : c10::kCPU;
}

size_t argumentCount(const Fusion& fusion, const ExecutorOptions& options) {
  return fusion.inputs().size() - 2 * options.random.size();
}

// The arguments are the inputs, and then the supplied outputs, if there are any.
void define(const Fusion& fusion, const ExecutorOptions& options, Definition& definition) {
  std::unordered_map<const TensorView*, TensorView*> drawn;
  for (const auto& [key, counter] : options.random) {
    std::tie(drawn[key], drawn[counter]) = definition.drawRandom();
  }
  Tensors inputs;
  size_t k = 0;
  for (const TensorView* declared : fusion.inputs()) {
    inputs.push_back(drawn.count(declared) != 0 ? drawn[declared] : bindInput(definition, k++, *declared));
  }
  definition.useDevice(definition.record().torch_device.value_or(defaultDevice(options)));
  TSFUSER_CHECK(options.device == nullptr || options.device == definition.record().device,
                "the inputs are on {}, but the executor's device takes tensors on {}",
                definition.record().torch_device->str(), options.device->torchDevice().str());

  const Tensors outputs = cloneInto(fusion, definition.fusion(), inputs);
  checkAssumptions(fusion, inputs);
  for (size_t number = 0; number < outputs.size(); ++number, ++k) {
    const TensorView& declared = *fusion.outputs()[number];
    const std::string label = fmt::format("output {} ({})", number, declared.name());
    const bool is_supplied = k < definition.arguments().size() && definition.arguments()[k].toTensor().defined();
    TensorView* output = outputs[number];
    if (declared.isMadeBy(ExprKind::Write)) {
      TSFUSER_CHECK(!is_supplied, "{} is written to an input, so no tensor can be supplied for it", label);
      returnWritten(definition, output);
      continue;
    }
    if (output->definition() == nullptr || definition.fusion().isOutput(output)) {
      output = elementwise(Op::Copy, {output}, output->dtype());
    }
    if (is_supplied) {
      fillSupplied(definition, k, label, output);
    } else {
      definition.returnTensor(definition.allocate(output, outputStrides(declared, output->sizes())));
    }
  }

  if (options.extend) {
    options.extend(definition, inputs);
  }
  if (options.scheduling == Scheduling::AsWritten) {
    definition.record().compile = [given = LaunchDimensions(options.launch.begin(), options.launch.end())](
                                      Fusion& scheduled, const CompileOptions& compile_options) {
      return compileScheduled(scheduled, compile_options, given);
    };
  }
}

}  // namespace

struct FusionExecutor::State {
  State(const Fusion& fusion, const ExecutorOptions& options)
      : input_count(argumentCount(fusion, options)),
        output_count(fusion.outputs().size()),
        program([&fusion, options](Definition& definition) { define(fusion, options, definition); },
                {/*rethrow=*/true, /*takes_gradients=*/true,
                 /*symbolic_sizes=*/options.scheduling == Scheduling::AsWritten, options.device}) {}

  const size_t input_count;
  const size_t output_count;
  Program program;
  std::mutex latest_mutex;
  std::shared_ptr<const Plan> latest;
};

FusionExecutor::FusionExecutor(const Fusion& fusion, const ExecutorOptions& options) {
  for (const auto& [key, counter] : options.random) {
    for (const TensorView* input : {key, counter}) {
      TSFUSER_CHECK(std::count(fusion.inputs().begin(), fusion.inputs().end(), input) == 1 && input->rank() == 0 &&
                        input->dtype() == DataType::Int64,
                    "{} is named as random state, but is not an Int64 scalar input", input->name());
    }
  }
  TSFUSER_CHECK(options.launch.empty() || options.scheduling == Scheduling::AsWritten,
                "launch dimensions can be given only for a Fusion that runs as it is scheduled");
  state_ = std::make_unique<State>(fusion, options);
}

FusionExecutor::~FusionExecutor() = default;

std::vector<at::Tensor> FusionExecutor::run(c10::ArrayRef<c10::IValue> inputs, c10::ArrayRef<at::Tensor> outputs) {
  TSFUSER_CHECK(inputs.size() == state_->input_count, "the Fusion has {} inputs, but was given {}", state_->input_count,
                inputs.size());
  TSFUSER_CHECK(outputs.empty() || outputs.size() == state_->output_count,
                "the Fusion has {} outputs, but was given {}", state_->output_count, outputs.size());
  std::vector<c10::IValue> joined;
  if (!outputs.empty()) {
    joined = inputs.vec();
    joined.insert(joined.end(), outputs.begin(), outputs.end());
    inputs = joined;
  }
  c10::SmallVector<c10::IValue, 8> results;
  std::shared_ptr<const Plan> plan;
  const Outcome outcome = state_->program.run(inputs, results, &plan);
  TSFUSER_CHECK(outcome == Outcome::Done,
                "a tensor that the Fusion writes overlaps itself, an input or another output");
  {
    const std::lock_guard<std::mutex> lock(state_->latest_mutex);
    state_->latest.swap(plan);
  }
  std::vector<at::Tensor> tensors;
  tensors.reserve(results.size());
  for (c10::IValue& result : results) {
    tensors.push_back(std::move(result).toTensor());
  }
  return tensors;
}

std::vector<LaunchRecord> FusionExecutor::kernels() const {
  const std::lock_guard<std::mutex> lock(state_->latest_mutex);
  std::vector<LaunchRecord> records;
  for (size_t k = 0; state_->latest != nullptr && k < state_->latest->launches.size(); ++k) {
    if (!state_->latest->launches[k].is_empty) {
      records.push_back(state_->latest->describeLaunch(k));
    }
  }
  return records;
}

}  // namespace tsfuser
