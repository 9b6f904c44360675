#include "kernel_cache/program/replay/captured_plan.h"

#include <algorithm>

#include "kernel_cache/stats.h"

namespace tsfuser {
namespace {

// Uninitialised memory with the layout and the alignment of `tensor`, which spans `bytes`.
at::Tensor standInFor(const at::Tensor& tensor, int64_t bytes, Device& device) {
  const int64_t element_size = tensor.element_size();
  const auto offset = static_cast<int64_t>(toWord(tensor.const_data_ptr()) % kMaxVectorBytes) / element_size;
  at::Tensor stand_in = device.allocate(offset + bytes / element_size, 1, tensor.scalar_type());
  stand_in.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), offset);
  return stand_in;
}

// Allocates those that a library step would make, or all the others.
void allocateOutputs(const Plan& plan, bool library_results, Allocations& allocations) {
  const Variant& variant = *plan.variant;
  const int64_t* layouts = plan.words.data() + plan.layouts;
  for (size_t k = 0; k < allocations.size(); ++k) {
    const Variant::Allocation& allocation = variant.allocations[k];
    const size_t rank = allocation.sizes.size();
    if (allocation.is_library_result == library_results) {
      allocations[k] = variant.device->allocate({layouts, rank}, {layouts + rank, rank}, allocation.dtype);
    }
    layouts += 2 * rank;
  }
}

}  // namespace

std::vector<int64_t> outputBytes(const Plan& plan, size_t argument_count) {
  const Variant& variant = *plan.variant;
  std::vector<int64_t> bytes(variant.allocations.size());
  for (const Memory output : variant.outputs) {
    if (const auto memory = static_cast<size_t>(output.id); memory >= argument_count) {
      const Variant::Allocation& allocation = variant.allocations[memory - argument_count];
      int64_t last = 0;
      bool is_empty = false;
      for (size_t k = 0; k < allocation.sizes.size(); ++k) {
        last += (plan.words[allocation.sizes[k]] - 1) * plan.words[allocation.strides[k]];
        is_empty = is_empty || plan.words[allocation.sizes[k]] == 0;
      }
      const auto element_size = static_cast<int64_t>(c10::elementSize(allocation.dtype));
      bytes[memory - argument_count] = is_empty ? 0 : (last + 1) * element_size;
    }
  }
  return bytes;
}

std::unique_ptr<CapturedPlan> CapturedPlan::capture(const Plan& plan, const CallMemory& call, c10::ArrayRef<int> moving,
                                                    GraphDevice& device, uint64_t stream) {
  const Variant& variant = *plan.variant;
  auto captured = std::make_unique<CapturedPlan>(*variant.device);
  captured->launches_ = std::count_if(plan.launches.begin(), plan.launches.end(),
                                      [](const Plan::Launch& launch) { return !launch.is_empty; });
  captured->graph_ = StreamGraph::capture(device, stream, variant.steps.size(), !variant.library_steps.empty(),
                                          [&](GraphArena& arena) { captured->queueSteps(plan, call, moving, arena); });
  return captured->graph_ != nullptr ? std::move(captured) : nullptr;
}

void CapturedPlan::queueSteps(const Plan& plan, const CallMemory& call, c10::ArrayRef<int> moving, GraphArena& arena) {
  const Variant& variant = *plan.variant;
  std::vector<c10::IValue> arguments = call.arguments.vec();
  CallMemory inside{arguments, Allocations(variant.allocations.size()), call.words, &arena};

  for (const int argument : moving) {
    const int64_t bytes = plan.words[plan.spans + argument];
    arguments[argument] = standInFor(call.arguments[argument].toTensor(), bytes, *variant.device);
    const uint64_t address = toWord(arguments[argument].toTensor().const_data_ptr());
    arguments_.push_back({static_cast<size_t>(argument), address, bytes});
    for (size_t k = 0; k < variant.inputs.size(); ++k) {
      const InputSource& source = variant.inputs[k].source;
      if (source.kind == InputSource::Kind::Tensor && source.number == argument) {
        inside.words[k] = address;
      }
    }
  }
  allocateOutputs(plan, /*library_results=*/false, inside.allocations);
  for (size_t k = 0; k < variant.outputs.size(); ++k) {
    if (const auto memory = static_cast<size_t>(variant.outputs[k].id); memory >= arguments.size()) {
      const at::Tensor& output = inside.allocations[memory - arguments.size()];
      inside.words[variant.firstOutputWord() + k] = output.defined() ? toWord(output.const_data_ptr()) : 0;
    }
  }

  runSteps(plan, inside);

  const std::vector<int64_t> bytes = outputBytes(plan, arguments.size());
  for (size_t k = 0; k < bytes.size(); ++k) {
    if (bytes[k] > 0) {
      outputs_.push_back({k, toWord(inside.allocations[k].const_data_ptr()), bytes[k]});
    }
  }
}

bool CapturedPlan::replay(const Plan& plan, CallMemory& call) const {
  // This comes before the arena is locked, since an allocation that fails evicts the arenas.
  allocateOutputs(plan, /*library_results=*/true, call.allocations);
  MemoryCopies inward;
  for (const auto& [argument, address, bytes] : arguments_) {
    inward.push_back({address, toWord(call.arguments[argument].toTensor().const_data_ptr()), bytes});
  }
  MemoryCopies outward;
  for (const auto& [allocation, address, bytes] : outputs_) {
    outward.push_back({toWord(call.allocations[allocation].const_data_ptr()), address, bytes});
  }
  const bool has_run = graph_->use([&](const DeviceGraph& graph) {
    copier_.copy(inward);
    graph.launch();
    copier_.copy(outward);
  });
  if (has_run) {
    counters().launches.fetch_add(launches_, std::memory_order_relaxed);
    counters().replays.fetch_add(1, std::memory_order_relaxed);
  }
  return has_run;
}

}  // namespace tsfuser
