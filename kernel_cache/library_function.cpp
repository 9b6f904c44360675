#include "kernel_cache/library_function.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/sort.h>

#include "fuser/ir/index_sort.h"

namespace tsfuser {

std::vector<at::Tensor> runLibraryFunction(const LibraryFunction& function, c10::ArrayRef<at::Tensor> operands) {
  if (const auto* aten = dynamic_cast<const AtenFunction*>(&function)) {
    return aten->run(operands);
  }
  if (dynamic_cast<const IndexSort*>(&function) != nullptr) {
    const auto [sorted, order] = at::sort(operands[0], /*stable=*/std::optional(true), /*dim=*/0);
    return {sorted, order, at::searchsorted(sorted, operands[1])};
  }
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  if (operands[0].dim() == 3) {
    return {at::bmm(operands[0], operands[1])};
  }
  return {operands.size() == 2 ? at::mm(operands[0], operands[1]) : at::addmm(operands[2], operands[0], operands[1])};
}

}  // namespace tsfuser
