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

// The last kernel was lowered from a Fusion of its own, whose inputs are `buffers`. This has its parameters name the
// inputs, outputs and scratch buffers of the whole compilation instead.
void bindBuffers(Compilation& compilation, const std::vector<const GlobalBuffer*>& buffers, ScratchNumbers& numbers) {
  for (Parameter& parameter : compilation.kernels.back().parameters) {
    if (parameter.kind != Parameter::Kind::Input) {
      continue;
    }
    const GlobalBuffer* buffer = buffers[parameter.number];
    parameter = buffer->parameter;
    if (buffer->isScratch()) {
      const auto [entry, is_new] = numbers.emplace(buffer, compilation.scratch_bytes.size());
      if (is_new) {
        compilation.scratch_bytes.push_back(buffer->elements * sizeOf(buffer->dtype));
      }
      parameter.number = entry->second;
    }
  }
}

}  // namespace

Compilation compileFusion(Fusion& fusion, const CompileOptions& options) {
  dumpIf(options.dump_ir, fusion);
  segment::Segmentation segmentation = segment::segmentFusion(fusion, options);
  Compilation compilation;
  ScratchNumbers scratch_numbers;
  for (auto& [graph, reason] : segmentation.kernels) {
    verify(graph);
    dumpIf(options.dump_kernel_graph, graph);
    const schedule::KernelFusion scheduled = schedule::scheduleKernel(graph, fusion.sharedIndices(), options.device);
    dumpIf(options.dump_ir, scheduled.fusion());
    const lower::Kernel lowered =
        lower::lowerFusion(scheduled.fusion(), {options.device, {}, true, scheduled.stages_short_rows});
    KernelSource kernel = codegen::generate(lowered, codegen::kernelName(scheduled.fusion()), scheduled.least_blocks);
    kernel.scheduler = scheduled.scheduler;
    kernel.reason = reason;
    kernel.vector_width = scheduled.vector_width;
    kernel.bytes_moved = schedule::bytesMoved(graph);
    addKernel(compilation, std::move(kernel), lowered.scratch_bytes, options.device);
    bindBuffers(compilation, scheduled.buffers(), scratch_numbers);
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
  return codegen::generate(lower::lowerFusion(copy, {{}, {}, false}), codegen::kernelName(copy)).source;
}

}  // namespace tsfuser
