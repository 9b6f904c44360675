#include "kernel_cache/program/plan.h"

#include <algorithm>

#include "fuser/error.h"
#include "kernel_cache/arguments/signature.h"

namespace tsfuser {
namespace {

int end(const Plan& plan) {
  return static_cast<int>(plan.words.size());
}

void append(const Variant::Slots& slots, Plan& plan) {
  for (const Variant::Slot slot : slots) {
    plan.words.push_back(plan.words[slot]);
  }
}

size_t wordsNeeded(const Variant& variant, size_t argument_count) {
  size_t count =
      variant.tape.initialSlots().size() + variant.deciding_integers.size() + variant.observed.size() + argument_count;
  for (const Variant::Allocation& allocation : variant.allocations) {
    count += 2 * allocation.sizes.size();
  }
  for (const Variant::Result& result : variant.results) {
    count += 2 * result.sizes.size();
  }
  for (const Variant::Kernel& kernel : variant.kernels) {
    count += 2 * static_cast<size_t>(kernel.parameter_count);
  }
  return count;
}

// How many bytes a kernel may touch from the address in one word of a call's table.
int64_t accessibleBytes(int word, const Variant::Kernel& kernel, size_t argument_count, const Plan& plan) {
  const Variant& variant = *plan.variant;
  if (word == variant.ticketsWord()) {
    return plan.words[*kernel.tickets] * static_cast<int64_t>(sizeof(int32_t));
  }
  if (word >= variant.firstScratchWord()) {
    return plan.words[variant.scratch_bytes[word - variant.firstScratchWord()]];
  }
  if (word < variant.firstOutputWord()) {
    const InputSource& source = variant.inputs[word].source;
    return source.kind == InputSource::Kind::Tensor ? plan.words[plan.spans + source.number] : 0;
  }
  const auto memory = static_cast<size_t>(variant.outputs[word - variant.firstOutputWord()].id);
  if (memory < argument_count) {
    return plan.words[plan.spans + memory];
  }
  const Variant::Allocation& allocation = variant.allocations[memory - argument_count];
  auto bytes = static_cast<int64_t>(c10::elementSize(allocation.dtype));
  for (const Variant::Slot size : allocation.sizes) {
    bytes *= plan.words[size];
  }
  return bytes;
}

void addLaunch(const Variant::Kernel& kernel, size_t argument_count, Plan& plan) {
  Plan::Launch launch;
  launch.is_empty =
      std::any_of(kernel.grid.begin(), kernel.grid.end(), [&](int slot) { return plan.words[slot] == 0; });
  for (size_t k = 0; k < kernel.grid.size(); ++k) {
    const int64_t blocks = plan.words[kernel.grid[k]];
    TSFUSER_CHECK(launch.is_empty || blocks <= kMaxGrid[k], "{} needs {} blocks along {}, and a grid has at most {}",
                  kernel.name, blocks, "xyz"[k], kMaxGrid[k]);
    launch.shape.grid[k] = static_cast<uint32_t>(blocks);
    launch.shape.block[k] = static_cast<uint32_t>(plan.words[kernel.block[k]]);
    launch.shape.cluster[k] = static_cast<uint32_t>(plan.words[kernel.cluster[k]]);
  }
  launch.shape.shared_bytes = static_cast<uint32_t>(plan.words[kernel.shared_bytes]);
  if (kernel.starts_early) {
    launch.shape.startEarlyUnlessLarge();
  }
  launch.block = end(plan);
  const int limits = launch.block + kernel.parameter_count;
  plan.words.resize(limits + kernel.parameter_count);
  if (!launch.is_empty) {
    for (const Variant::IntegerParameter& integer : kernel.integers) {
      const int64_t value = plan.words[integer.value];
      plan.words[launch.block + integer.parameter] =
          integer.is_divisor ? static_cast<int64_t>(packDivisor(value)) : value;
    }
    for (const Variant::Patch& patch : kernel.patches) {
      plan.words[limits + patch.parameter] = accessibleBytes(patch.word, kernel, argument_count, plan);
    }
  }
  plan.launches.push_back(launch);
}

}  // namespace

bool Plan::takes(c10::ArrayRef<c10::IValue> arguments) const {
  const int64_t* expected = words.data() + integers;
  for (const int argument : variant->deciding_integers) {
    if (arguments[argument].toInt() != *expected++) {
      return false;
    }
  }
  return variant->host.takesArguments(arguments);
}

bool Plan::replaces(const Plan& other) const {
  return variant == other.variant &&
         std::equal(words.begin() + integers, words.begin() + observed, other.words.begin() + integers);
}

LaunchRecord Plan::describeLaunch(size_t k) const {
  const Variant::Kernel& kernel = variant->kernels[k];
  return {kernel.name,
          kernel.source,
          kernel.scheduler,
          kernel.vector_width,
          launches[k].shape,
          kernel.code->registers(),
          kernel.code->localBytes(),
          words[kernel.bytes_moved],
          kernel.reason};
}

std::shared_ptr<const Plan> makePlan(const std::shared_ptr<const Variant>& shared, c10::ArrayRef<c10::IValue> arguments,
                                     HostValues& per_call) {
  const Variant& variant = *shared;
  if (!variant.host.takesArguments(arguments)) {
    return nullptr;
  }
  c10::SmallVector<int64_t, 256> slots(variant.tape.initialSlots().begin(), variant.tape.initialSlots().end());
  for (const auto& [source, slot] : variant.argument_integers) {
    slots[slot] = source.read(arguments);
  }
  std::vector<c10::IValue> host_values;
  if (!variant.tape.run(slots.data()) || !variant.host.evaluatePerPlan(slots.data(), host_values) ||
      !variant.host.evaluatePerCall(arguments, host_values, per_call)) {
    return nullptr;
  }

  auto made = std::make_shared<Plan>();
  Plan& plan = *made;
  plan.variant = shared;
  plan.host_values = std::move(host_values);
  plan.words.reserve(wordsNeeded(variant, arguments.size()));
  plan.words.assign(slots.begin(), slots.end());
  plan.integers = end(plan);
  for (const int argument : variant.deciding_integers) {
    plan.words.push_back(arguments[argument].toInt());
  }
  plan.observed = end(plan);
  append(variant.observed, plan);
  plan.spans = end(plan);
  plan.words.resize(plan.spans + arguments.size());
  for (const int argument : variant.tensor_arguments) {
    plan.words[plan.spans + argument] = spanOf(arguments[argument].toTensor());
  }
  plan.writes_overlapping_elements = std::any_of(variant.written.begin(), variant.written.end(),
                                                 [&](int k) { return mayOverlapItself(arguments[k].toTensor()); });
  plan.layouts = end(plan);
  for (const Variant::Allocation& allocation : variant.allocations) {
    append(allocation.sizes, plan);
    append(allocation.strides, plan);
  }
  for (const Variant::Result& result : variant.results) {
    append(result.sizes, plan);
    append(result.strides, plan);
  }
  for (const Variant::Kernel& kernel : variant.kernels) {
    addLaunch(kernel, arguments.size(), plan);
  }
  return made;
}

}  // namespace tsfuser
