#include "kernel_cache/library_function.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/sort.h>

#include "fuser/ir/index_sort.h"
#include "fuser/ops/scans.h"

namespace tsfuser {
namespace {

// Each round doubles the stretch of the row that an element covers.
at::Tensor solveRecurrence(at::Tensor factors, at::Tensor terms, int64_t axis) {
  const int64_t length = terms.size(axis);
  for (int64_t reach = 1; reach < length; reach *= 2) {
    const auto done = [&](const at::Tensor& x) { return x.narrow(axis, 0, reach); };
    const auto earlier = [&](const at::Tensor& x) { return x.narrow(axis, 0, length - reach); };
    const auto later = [&](const at::Tensor& x) { return x.narrow(axis, reach, length - reach); };
    terms = at::cat({done(terms), later(terms).addcmul(later(factors), earlier(terms))}, axis);
    factors = at::cat({done(factors), later(factors).mul(earlier(factors))}, axis);
  }
  return terms;
}

at::Tensor runScan(const Scan& function, c10::ArrayRef<at::Tensor> operands) {
  const int64_t axis = function.axis;
  const auto turned = [&](const at::Tensor& x) { return function.is_reversed ? x.flip(axis) : x; };
  const at::Tensor x = turned(operands[0]);
  switch (function.kind) {
    case ScanKind::Sum:
      return turned(x.cumsum(axis, x.scalar_type()));
    case ScanKind::Product:
      return turned(x.cumprod(axis, x.scalar_type()));
    case ScanKind::LogSumExp:
      return turned(x.logcumsumexp(axis));
    case ScanKind::Recurrence:
      break;
  }
  return turned(solveRecurrence(x, turned(operands[1]), axis));
}

}  // namespace

std::vector<at::Tensor> runLibraryFunction(const LibraryFunction& function, c10::ArrayRef<at::Tensor> operands) {
  if (const auto* aten = dynamic_cast<const AtenFunction*>(&function)) {
    return aten->run(operands);
  }
  if (dynamic_cast<const IndexSort*>(&function) != nullptr) {
    const auto [sorted, order] = at::sort(operands[0], /*stable=*/std::optional(true), /*dim=*/0);
    return {sorted, order, at::searchsorted(sorted, operands[1])};
  }
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  if (const auto* scanning = dynamic_cast<const Scan*>(&function)) {
    return {runScan(*scanning, operands)};
  }
  if (operands[0].dim() == 3) {
    return {at::bmm(operands[0], operands[1])};
  }
  return {operands.size() == 2 ? at::mm(operands[0], operands[1]) : at::addmm(operands[2], operands[0], operands[1])};
}

}  // namespace tsfuser
