#include "kernel_cache/definition/argument_tables.h"

#include <algorithm>

#include "kernel_cache/arguments/signature.h"

namespace tsfuser {
namespace {

// Every call compares the whole tensor with a copy, and each nonzero is an instruction for the CUDA compiler.
constexpr int64_t kMostElements = int64_t{1} << 22;
constexpr int64_t kMostEntries = 8192;

}  // namespace

int ArgumentTables::argumentOf(const TensorView& input) const {
  const Tensors& inputs = record_.fusion.inputs();
  return record_.inputs.at(std::find(inputs.begin(), inputs.end(), &input) - inputs.begin()).number;
}

std::optional<std::vector<TableEntry>> ArgumentTables::read(const TensorView& input, const std::vector<int64_t>& sizes,
                                                            const std::vector<int64_t>& strides, int64_t offset) {
  const int k = argumentOf(input);
  if (record_.table_candidates.count(k) == 0 || record_.device->isCapturing()) {
    return std::nullopt;
  }
  const at::Tensor& tensor = arguments_[k].toTensor();
  const int64_t span = spanOf(tensor) / tensor.element_size();
  if (tensor.requires_grad() || std::max({span, tensor.numel(), c10::multiply_integers(sizes)}) > kMostElements) {
    return std::nullopt;
  }
  const auto known = snapshots_.find(k);
  const at::Tensor snapshot = known != snapshots_.end() ? known->second : tensor.as_strided({span}, {1}).clone();
  const at::Tensor values = snapshot.as_strided(sizes, strides, offset).cpu().flatten();
  const at::Tensor positions = values.nonzero().flatten().contiguous();
  if (positions.numel() > std::min(values.numel() / 2, kMostEntries)) {
    return std::nullopt;
  }
  snapshots_.emplace(k, snapshot);
  const at::Tensor nonzeros = values.index_select(0, positions).to(c10::kDouble);
  std::vector<TableEntry> entries(positions.numel());
  for (size_t n = 0; n < entries.size(); ++n) {
    entries[n] = {positions.const_data_ptr<int64_t>()[n], nonzeros.const_data_ptr<double>()[n]};
  }
  return entries;
}

void ArgumentTables::dependOn(const TensorView& input) {
  if (const int k = argumentOf(input); record_.tables.count(k) == 0) {
    const at::Tensor& tensor = arguments_[k].toTensor();
    record_.tables.emplace(k, snapshots_.at(k).as_strided(tensor.sizes(), tensor.strides()).clone());
  }
}

}  // namespace tsfuser
