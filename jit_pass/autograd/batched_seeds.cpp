#include "jit_pass/autograd/batched_seeds.h"

// This comes first: its unqualified calls are ambiguous once the legacy functions are declared.
#include <ATen/functorch/BatchedTensorImpl.h>

#include <ATen/LegacyBatchedTensorImpl.h>
#include <ATen/ops/_add_batch_dim.h>
#include <ATen/ops/_remove_batch_dim.h>
#include <ATen/ops/stack.h>

namespace tsfuser {
namespace {

// One level of vmap. torch.vmap is functorch's, and `is_grads_batched` uses the legacy one.
struct Batch {
  int64_t level = 0;
  int64_t size = 0;
  bool is_legacy = false;
};

// The innermost vmap that has batched `tensor`.
std::optional<Batch> batchOf(const at::Tensor& tensor) {
  if (const auto* batched = at::functorch::maybeGetBatchedImpl(tensor)) {
    return Batch{batched->level(), batched->value().size(batched->bdim()), false};
  }
  if (const auto* batched = at::maybeGetBatchedImpl(tensor)) {
    const at::BatchDim& axis = batched->bdims().back();
    return Batch{axis.level(), batched->value().size(axis.dim()), true};
  }
  return std::nullopt;
}

at::Tensor memberOf(const at::Tensor& tensor, const Batch& batch, int64_t k) {
  if (const std::optional<Batch> own = batchOf(tensor); !own || own->level != batch.level) {
    return tensor;
  }
  if (const auto* batched = at::functorch::maybeGetBatchedImpl(tensor)) {
    return batched->value().select(batched->bdim(), k);
  }
  return at::_remove_batch_dim(tensor, batch.level, batch.size, 0).select(0, k);
}

}  // namespace

std::optional<TensorVector> mapOverBatch(const TensorVector& seeds,
                                         const std::function<TensorVector(TensorVector)>& backward) {
  std::optional<Batch> batch;
  for (const at::Tensor& seed : seeds) {
    if (const std::optional<Batch> own = batchOf(seed); own && (!batch || own->level > batch->level)) {
      batch = own;
    }
  }
  if (!batch || batch->size == 0) {
    return std::nullopt;
  }
  std::vector<TensorVector> members;  // of each gradient
  for (int64_t k = 0; k < batch->size; ++k) {
    TensorVector slices;
    for (const at::Tensor& seed : seeds) {
      slices.push_back(memberOf(seed, *batch, k));
    }
    const TensorVector gradients = backward(std::move(slices));
    members.resize(gradients.size());
    for (size_t n = 0; n < gradients.size(); ++n) {
      members[n].push_back(gradients[n]);
    }
  }
  TensorVector gradients(members.size());
  for (size_t n = 0; n < members.size(); ++n) {
    if (members[n].front().defined()) {
      const at::Tensor stacked = at::stack(members[n]);
      gradients[n] = batch->is_legacy ? at::_add_batch_dim(stacked, 0, batch->level)
                                      : at::functorch::makeBatched(stacked, 0, batch->level);
    }
  }
  return gradients;
}

}  // namespace tsfuser
