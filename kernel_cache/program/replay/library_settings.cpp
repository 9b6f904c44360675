#include "kernel_cache/program/replay/library_settings.h"

#include <ATen/Context.h>

#include "kernel_cache/if_offered.h"

namespace tsfuser {

void appendLibrarySettings(c10::SmallVectorImpl<uint64_t>& values) {
  at::Context& context = at::globalContext();
  const auto append = [&](auto... settings) { (values.push_back(static_cast<uint64_t>(settings)), ...); };
  append(context.deterministicAlgorithms(), context.deterministicAlgorithmsWarnOnly());
  append(context.float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL),
         at::NoTF32Guard::should_disable_tf32(), context.allowFP16ReductionCuBLAS(), context.allowBF16ReductionCuBLAS(),
         context.allowFP16AccumulationCuBLAS(), context.blasPreferredBackend(),
         context._SMCarveout_EXPERIMENTAL().value_or(0));
  append(context.float32Precision(at::Float32Backend::CUDA, at::Float32Op::CONV), context.userEnabledCuDNN(),
         context.benchmarkCuDNN(), context.benchmarkLimitCuDNN(), context.deterministicCuDNN());
  ifOffered(context, [&](auto& c) -> decltype(void(c.cudnnDepthwiseKernel())) { append(c.cudnnDepthwiseKernel()); });
  append(context.allowFP16BF16ReductionMathSDP(), attentionSettings());
}

int64_t attentionSettings() {
  at::Context& context = at::globalContext();
  int64_t digits = 0;
  const auto append = [&](auto... settings) { ((digits = 8 * digits + static_cast<int64_t>(settings)), ...); };
  append(context.userEnabledFlashSDP(), context.userEnabledMemEfficientSDP(), context.userEnabledMathSDP(),
         context.userEnabledCuDNNSDP(), context.deterministicAlgorithmsWarnOnly());
  for (const at::SDPBackend backend : context.sDPPriorityOrder()) {
    append(backend);
  }
  ifOffered(context, [&](auto& c) -> decltype(void(c.userEnabledFA3SDP())) { append(c.userEnabledFA3SDP()); });
  ifOffered(context, [&](auto& c) -> decltype(void(c.userEnabledFA4SDP())) { append(c.userEnabledFA4SDP()); });
  return digits;
}

}  // namespace tsfuser
