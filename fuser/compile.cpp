#include "fuser/compile.h"

#include <algorithm>

#include "fuser/codegen/generate.h"
#include "fuser/error.h"
#include "fuser/ir/clone.h"
#include "fuser/ir/extents.h"
#include "fuser/ir/printer.h"
#include "fuser/kernel_graph/printer.h"
#include "fuser/kernel_graph/verifier.h"
#include "fuser/lower/lower.h"
#include "fuser/schedule/schedule.h"
#include "fuser/segment/segmenter.h"

namespace tsfuser {
namespace {

constexpr int64_t kSlotBytes = 8;

template <typename Ir>
void dumpIf(bool is_wanted, const Ir& ir) {
  if (is_wanted) {
    fmt::print("{}\n", toString(ir));
    std::fflush(stdout);
  }
}

// `scratch_bytes` are the buffers that only this kernel uses, which it has numbered from 0.
void addKernel(Compilation& compilation, KernelSource kernel, const Indices& scratch_bytes,
               const DeviceProperties& device) {
  const auto bytes = static_cast<int64_t>(kernel.parameters.size()) * kSlotBytes;
  TSFUSER_SUPPORT(bytes <= device.max_parameter_bytes, "a kernel needs {} bytes of parameters, and the most is {}",
                  bytes, device.max_parameter_bytes);
  for (Parameter& parameter : kernel.parameters) {
    if (parameter.kind == Parameter::Kind::Scratch) {
      parameter.number += static_cast<int>(compilation.scratch_bytes.size());
    }
  }
  compilation.scratch_bytes.insert(compilation.scratch_bytes.end(), scratch_bytes.begin(), scratch_bytes.end());
  compilation.kernels.push_back(std::move(kernel));
}

using ScratchNumbers = std::unordered_map<const GlobalBuffer*, int>;

// How the compilation names `buffer`. Scratch buffers are numbered as they are first met.
Parameter parameterFor(const GlobalBuffer* buffer, Compilation& compilation, ScratchNumbers& numbers) {
  Parameter parameter = buffer->parameter;
  if (buffer->isScratch()) {
    const auto [entry, is_new] = numbers.emplace(buffer, compilation.scratch_bytes.size());
    if (is_new) {
      compilation.scratch_bytes.push_back(buffer->elements * sizeOf(buffer->dtype));
    }
    parameter.number = entry->second;
  }
  return parameter;
}

void addLibraryStep(Compilation& compilation, const segment::LibraryUse& use, ScratchNumbers& numbers) {
  const auto describe = [&](const std::vector<segment::BufferView>& views) {
    std::vector<LibraryTensor> tensors(views.size());
    for (size_t k = 0; k < views.size(); ++k) {
      if (const auto& [buffer, sizes, strides, offset] = views[k]; buffer != nullptr) {
        tensors[k] = {parameterFor(buffer, compilation, numbers), buffer->dtype, sizes, strides, offset};
      }
    }
    return tensors;
  };
  compilation.library_steps.push_back(
      {use.function, describe(use.operands), describe(use.results), compilation.kernels.size()});
}

// Schedules and lowers one kernel, and generates its source.
void addSegmentedKernel(Compilation& compilation, segment::SegmentedKernel& segmented, const Fusion& fusion,
                        const CompileOptions& options, ScratchNumbers& numbers) {
  KernelGraph& graph = segmented.graph;
  verify(graph);
  dumpIf(options.dump_kernel_graph, graph);
  const schedule::KernelFusion scheduled = schedule::scheduleKernel(graph, fusion.sharedIndices(), options.device);
  dumpIf(options.dump_ir, scheduled.fusion());
  lower::LowerOptions lowering{options.device};
  lowering.choices = scheduled.lowering;
  const lower::Kernel lowered = lower::lowerFusion(scheduled.fusion(), lowering);
  KernelSource kernel = codegen::generate(lowered, codegen::kernelName(scheduled.fusion()), scheduled.least_blocks);
  kernel.scheduler = scheduled.scheduler;
  kernel.reason = segmented.reason;
  kernel.vector_width = scheduled.vector_width;
  kernel.bytes_moved = schedule::bytesMoved(graph);
  addKernel(compilation, std::move(kernel), lowered.scratch_bytes, options.device);
  // The kernel was lowered from a Fusion of its own, whose inputs stand for buffers of the whole compilation.
  for (Parameter& parameter : compilation.kernels.back().parameters) {
    if (parameter.kind == Parameter::Kind::Input) {
      parameter = parameterFor(scheduled.buffers()[parameter.number], compilation, numbers);
    }
  }
}

}  // namespace

Compilation compileFusion(Fusion& fusion, const CompileOptions& options) {
  dumpIf(options.dump_ir, fusion);
  segment::Segmentation segmentation = segment::segmentFusion(fusion, options);
  Compilation compilation;
  ScratchNumbers scratch_numbers;
  for (segment::Step& step : segmentation.steps) {
    if (auto* kernel = std::get_if<segment::SegmentedKernel>(&step)) {
      addSegmentedKernel(compilation, *kernel, fusion, options, scratch_numbers);
    } else {
      addLibraryStep(compilation, std::get<segment::LibraryUse>(step), scratch_numbers);
    }
  }
  return compilation;
}

Compilation compileScheduled(Fusion& fusion, const CompileOptions& options, const LaunchDimensions& given) {
  dumpIf(options.dump_ir, fusion);
  const lower::Kernel lowered = lower::lowerFusion(fusion, {options.device, given});
  KernelSource kernel = codegen::generate(lowered, codegen::kernelName(fusion));
  kernel.scheduler = "manual";
  for (const Tensors* tensors : {&fusion.inputs(), &fusion.outputs()}) {
    for (const TensorView* tensor : *tensors) {
      kernel.bytes_moved = kernel.bytes_moved + product(extentsOf(*tensor)) * sizeOf(tensor->dtype());
    }
  }
  Compilation compilation;
  addKernel(compilation, std::move(kernel), lowered.scratch_bytes, options.device);
  return compilation;
}

std::string printKernel(const Fusion& fusion) {
  Fusion copy;
  for (TensorView* output : cloneInto(fusion, copy, cloneInputs(fusion, copy))) {
    copy.addOutput(output);
  }
  lower::LowerOptions lowering;
  lowering.sizes_are_known = false;
  return codegen::generate(lower::lowerFusion(copy, lowering), codegen::kernelName(copy)).source;
}

}  // namespace tsfuser
