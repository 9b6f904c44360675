#include "jit_pass/ops/complex_parts.h"

#include "fuser/ops/arithmetic.h"
#include "kernel_cache/definition.h"

namespace tsfuser {

TensorView* pairsOf(const Operand& tensor) {
  TensorView* stored = tensor.reals().value();
  return tensor.isConjugate() ? pairUp(select(stored, -1, 0), neg(select(stored, -1, 1)), tensor.sizes()) : stored;
}

TensorView* pairUp(const Term& real, const Term& imaginary, const Indices& sizes) {
  const auto spread = [&](const Term& part) { return unsqueeze(expand(convert(part, real.dtype()), sizes), -1); };
  return cat({spread(real), spread(imaginary)}, -1);
}

Operand freshComplex(TensorView* pairs, const Indices& strides) {
  Indices own;
  for (const Index& stride : strides) {
    own.push_back(2 * stride);
  }
  own.emplace_back(1);
  return Operand::fresh(pairs, toScalarType(pairs->dtype()), own).asComplex();
}

}  // namespace tsfuser
