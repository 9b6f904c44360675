#include "kernel_cache/program/table_check.h"

#include <ATen/ops/_assert_async.h>

#include "fuser/ops/arithmetic.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/views.h"
#include "kernel_cache/device.h"

namespace tsfuser {
namespace {

// Each takes two buffers and their sizes, and some GPUs allow a kernel only 512 parameters.
constexpr size_t kMostTablesInKernel = 64;

// The arguments are pairs of tensors, and the result is whether those of each pair are equal.
void buildComparison(Definition& definition) {
  Tensors flags;
  for (size_t k = 0; k < definition.arguments().size(); k += 2) {
    TensorView* same = eq(definition.tensor(k), definition.tensor(k + 1));
    flags.push_back(reshape(same, {product(same->sizes())}));
  }
  definition.returnTensor(definition.materialize(reduce(Op::And, {0}, cat(flags, 0)), {}));
}

ProgramOptions optionsFor(Device& device) {
  ProgramOptions options;
  options.rethrow = true;
  options.takes_gradients = true;
  options.device = &device;
  return options;
}

}  // namespace

TableCheck::TableCheck(std::map<int, at::Tensor> tables, Device& device)
    : tables_(std::move(tables)), device_(device), comparison_(buildComparison, optionsFor(device)) {
  device.synchronize();  // calls on other streams read the copies too
}

std::vector<int> TableCheck::findChanged(c10::ArrayRef<c10::IValue> arguments) {
  std::vector<int> changed;
  std::vector<c10::IValue> pairs;
  for (const auto& [k, copy] : tables_) {
    if (arguments[k].toTensor().sizes() != copy.sizes()) {
      changed.push_back(k);
    }
    pairs.insert(pairs.end(), {arguments[k], copy});
  }
  if (!changed.empty()) {
    return changed;
  }
  at::Tensor are_equal;
  for (size_t first = 0; first < pairs.size(); first += 2 * kMostTablesInKernel) {
    c10::SmallVector<c10::IValue, 1> results;
    const size_t count = std::min(2 * kMostTablesInKernel, pairs.size() - first);
    comparison_.run(c10::ArrayRef<c10::IValue>(pairs).slice(first, count), results);
    are_equal = are_equal.defined() ? are_equal.logical_and(results[0].toTensor()) : results[0].toTensor();
  }
  if (device_.isCapturing()) {
    at::_assert_async(are_equal, "tsfuser: a constant table has changed since this CUDA graph was captured");
  } else if (!are_equal.item<bool>()) {
    for (const auto& [k, copy] : tables_) {
      if (!copy.equal(arguments[k].toTensor())) {
        changed.push_back(k);
      }
    }
  }
  return changed;
}

}  // namespace tsfuser
