#include "jit_pass/script/without_history.h"

#include <ATen/ops/_make_dual.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/jit/runtime/operator.h>

#include "jit_pass/host_torch.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

void dropHistory(jit::Stack& stack) {
  const at::Tensor tensor = stack.back().toTensor();
  if (tensor.defined() && c10::GradMode::is_enabled()) {
    const at::Tensor& tangent = tensor._fw_grad(/*level=*/0);
    stack.back() = tangent.defined() ? at::_make_dual(tensor.detach(), tangent.detach(), /*level=*/0) : tensor.detach();
  }
}

[[maybe_unused]] const bool registration = registerInOwnTorch([] {
  jit::registerOperator(jit::Operator("tsfuser::without_history(Tensor(a) self) -> Tensor(a)", dropHistory,
                                      c10::AliasAnalysisKind::FROM_SCHEMA));
});

}  // namespace

c10::Symbol withoutHistoryKind() {
  static const c10::Symbol kind = c10::Symbol::fromQualString("tsfuser::without_history");
  return kind;
}

}  // namespace tsfuser
