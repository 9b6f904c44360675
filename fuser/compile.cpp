#include "fuser/compile.h"

#include <algorithm>

#include "fuser/codegen/generate.h"
#include "fuser/error.h"
#include "fuser/ir/clone.h"
#include "fuser/ir/printer.h"
#include "fuser/lower/lower.h"
#include "fuser/schedule/schedule.h"
#include "fuser/segment/segmenter.h"

namespace tsfuser {
namespace {

constexpr int64_t kSlotBytes = 8;

lower::Kernel lowerAndDump(const Fusion& fusion, const CompileOptions& options, const lower::LowerOptions& lowering) {
  if (options.dump_ir) {
    fmt::print("{}\n", toString(fusion));
    std::fflush(stdout);
  }
  return lower::lowerFusion(fusion, lowering);
}

void addKernel(Compilation& compilation, KernelSource kernel, const Indices& scratch_bytes,
               const DeviceProperties& device) {
  const auto bytes = static_cast<int64_t>(kernel.parameters.size()) * kSlotBytes;
  TSFUSER_SUPPORT(bytes <= device.max_parameter_bytes, "a kernel needs {} bytes of parameters, and the most is {}",
                  bytes, device.max_parameter_bytes);
  compilation.scratch_bytes.insert(compilation.scratch_bytes.end(), scratch_bytes.begin(), scratch_bytes.end());
  compilation.kernels.push_back(std::move(kernel));
}

}  // namespace

Compilation compileFusion(Fusion& fusion, const CompileOptions& options) {
  const segment::Segmentation segmentation = segment::segmentFusion(fusion, options);
  Compilation compilation;
  std::unordered_map<const schedule::Array*, int> scratch_numbers;
  for (const std::unique_ptr<schedule::KernelGraph>& graph : segmentation.kernels) {
    const schedule::KernelFusion scheduled = schedule::scheduleKernel(*graph, fusion.sharedIndices(), options.device);
    const lower::Kernel lowered =
        lowerAndDump(scheduled.fusion(), options, {options.device, {}, true, scheduled.stages_short_rows});
    KernelSource kernel = codegen::generate(lowered, codegen::kernelName(scheduled.fusion()), scheduled.least_blocks);
    kernel.scheduler = scheduled.scheduler;
    kernel.vector_width = scheduled.vector_width;
    kernel.bytes_moved = schedule::bytesMoved(*graph);

    // The kernel has numbered its own inputs and scratch.
    Indices scratch_bytes = lowered.scratch_bytes;
    const auto first_scratch = static_cast<int>(compilation.scratch_bytes.size());
    for (Parameter& parameter : kernel.parameters) {
      if (parameter.kind == Parameter::Kind::Scratch) {
        parameter.number += first_scratch;
      } else if (parameter.kind == Parameter::Kind::Input) {
        const schedule::Array* array = scheduled.arrays()[parameter.number];
        parameter = array->parameter;
        if (parameter.kind == Parameter::Kind::Scratch) {
          const auto [place, is_new] = scratch_numbers.emplace(array, first_scratch + scratch_bytes.size());
          if (is_new) {
            scratch_bytes.push_back(segmentation.homes->scratchBytes()[parameter.number]);
          }
          parameter.number = place->second;
        }
      }
    }
    addKernel(compilation, std::move(kernel), scratch_bytes, options.device);
  }
  return compilation;
}

Compilation compileScheduled(Fusion& fusion, const CompileOptions& options, const LaunchDimensions& given) {
  const lower::Kernel lowered = lowerAndDump(fusion, options, {options.device, given});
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
