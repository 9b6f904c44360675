#pragma once

#include <ATen/core/TensorBody.h>

#include <functional>
#include <optional>
#include <vector>

namespace tsfuser {

// Any of them may be undefined.
using TensorVector = std::vector<at::Tensor>;

// If vmap has batched any of `seeds`, calls `backward` on each member of the batch, and gives the gradients batched in
// the same way. That is how Jacobians and Hessians are taken. An empty batch is left to the caller.
std::optional<TensorVector> mapOverBatch(const TensorVector& seeds,
                                         const std::function<TensorVector(TensorVector)>& backward);

}  // namespace tsfuser
