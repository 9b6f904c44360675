#include "kernel_cache/arguments/modes.h"

#include <ATen/Context.h>
#include <c10/core/AutogradState.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace at::autocast {
// ATen/autocast_mode.h would bring in all of ATen.
// NOLINTBEGIN(readability-identifier-naming)
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
TORCH_API void set_autocast_dtype(at::DeviceType device_type, at::ScalarType dtype);
// NOLINTEND(readability-identifier-naming)
}  // namespace at::autocast

namespace tsfuser {
namespace {

bool intercepts(const c10::impl::LocalDispatchKeySet& keys) {
  return (keys.included_.raw_repr() & ~c10::default_included_set.raw_repr()) != 0;
}

uint64_t autocastByte(const c10::impl::LocalDispatchKeySet& keys, c10::DispatchKey key, c10::DeviceType device) {
  return keys.excluded_.has(key) ? 0 : 1 + static_cast<uint64_t>(at::autocast::get_autocast_dtype(device));
}

}  // namespace

uint64_t modesWord() {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  const c10::AutogradState& autograd = c10::AutogradState::get_tls_state();
  const uint64_t flags = (autograd.get_grad_mode() ? 1 : 0) | (autograd.get_inference_mode() ? 2 : 0) |
                         (wantsDeterminism() ? 4 : 0) | (intercepts(keys) ? 8 : 0);
  return flags | static_cast<uint64_t>(c10::get_default_dtype_as_scalartype()) << 8 |
         autocastByte(keys, c10::DispatchKey::AutocastCPU, c10::kCPU) << 16 |
         autocastByte(keys, c10::DispatchKey::AutocastCUDA, c10::kCUDA) << 24;
}

std::function<void()> captureThreadModes() {
  return [keys = c10::impl::tls_local_dispatch_key_set(), autograd = c10::AutogradState::get_tls_state(),
          on_cpu = at::autocast::get_autocast_dtype(c10::kCPU), on_gpu = at::autocast::get_autocast_dtype(c10::kCUDA)] {
    c10::impl::_force_tls_local_dispatch_key_set(keys);
    c10::AutogradState::set_tls_state(autograd);
    at::autocast::set_autocast_dtype(c10::kCPU, on_cpu);
    at::autocast::set_autocast_dtype(c10::kCUDA, on_gpu);
  };
}

bool isDispatchIntercepted() {
  return intercepts(c10::impl::tls_local_dispatch_key_set());
}

bool wantsDeterminism() {
  return at::globalContext().deterministicAlgorithms();
}

}  // namespace tsfuser
