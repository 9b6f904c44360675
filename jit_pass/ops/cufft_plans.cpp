#include "jit_pass/ops/cufft_plans.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_cufft_get_plan_cache_max_size.h>
#include <ATen/ops/_cufft_get_plan_cache_size.h>
#include <torch/library.h>

#include <atomic>

namespace tsfuser {
namespace {

std::atomic<uint64_t> version{0};

void noteAndPassOn(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  ++version;
  op.redispatchBoxed(c10::DispatchKeySet(), stack);
}

// A cache that was emptied and filled again looks as it did before, so the two ops that empty it are overheard. They
// take no tensor, and BackendSelect is the key that every call has.
const torch::Library* overhearEmptying() {
  auto* library = new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
  for (const char* op : {"_cufft_clear_plan_cache", "_cufft_set_plan_cache_max_size"}) {
    library->impl(op, torch::CppFunction::makeFromBoxedFunction<&noteAndPassOn>());
  }
  return library;
}

}  // namespace

uint64_t cufftPlansVersion(c10::DeviceIndex device) {
  [[maybe_unused]] static const torch::Library* const library = overhearEmptying();
  const bool may_evict = at::_cufft_get_plan_cache_size(device) >= at::_cufft_get_plan_cache_max_size(device);
  return may_evict ? ++version : version.load();
}

}  // namespace tsfuser
