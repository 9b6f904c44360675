#include "kernel_cache/program/plan_log.h"

#include "kernel_cache/program/plan.h"

namespace tsfuser {
namespace {

thread_local PlanLog* innermost = nullptr;

std::vector<std::vector<int64_t>> sizesOf(const std::vector<Variant::LibraryTensor>& tensors, const Plan& plan) {
  std::vector<std::vector<int64_t>> all;
  for (const Variant::LibraryTensor& tensor : tensors) {
    std::vector<int64_t>& sizes = all.emplace_back();
    for (const Variant::Slot size : tensor.sizes) {
      sizes.push_back(plan.words[size]);
    }
  }
  return all;
}

}  // namespace

PlanLog::PlanLog() : outer_(std::exchange(innermost, this)) {}

PlanLog::~PlanLog() {
  innermost = outer_;
}

PlanLog* PlanLog::current() {
  return innermost;
}

void PlanLog::record(const Plan& plan, const CallMemory& call) {
  const Variant& variant = *plan.variant;
  latest_ = {{}, forecast_.observe(plan, call)};
  for (size_t k = 0; k < variant.steps.size(); ++k) {
    const Variant::Step& step = variant.steps[k];
    if (!step.is_kernel) {
      const Variant::LibraryStep& library = variant.library_steps[step.number];
      latest_.steps.push_back({std::nullopt, library.function, sizesOf(library.operands, plan), costOfStep(plan, k)});
    } else if (!plan.launches[step.number].is_empty) {
      latest_.steps.push_back({plan.describeLaunch(step.number), nullptr, {}, costOfStep(plan, k)});
    }
  }
}

}  // namespace tsfuser
