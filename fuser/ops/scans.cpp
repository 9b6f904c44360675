#include "fuser/ops/scans.h"

#include "fuser/ops/views.h"

namespace tsfuser {

Term shortScan(TensorView* x, int axis, Combine combine) {
  Tensors prefixes;
  for (int64_t k = 0; k < x->sizes()[axis].constant(); ++k) {
    TensorView* element = slice(x, axis, k, k + 1);
    prefixes.push_back(k == 0 ? element : combine(prefixes.back(), element).tensor());
  }
  return cat(prefixes, axis);
}

}  // namespace tsfuser
