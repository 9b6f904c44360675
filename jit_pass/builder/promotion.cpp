#include "jit_pass/builder/promotion.h"

#include <c10/core/DefaultDtype.h>

#include "fuser/error.h"
#include "fuser/ops/promotion.h"
#include "kernel_cache/definition.h"

namespace tsfuser {

c10::ScalarType resultType(const Operands& operands) {
  std::vector<OperandType> types;
  for (const Operand& operand : operands) {
    const DataType dtype = toDataType(operand.dtype());
    types.push_back(operand.isWrapped() ? OperandType::ofScalar(dtype) : OperandType::ofTensor(dtype, operand.rank()));
  }
  return toScalarType(resultType(types, toDataType(c10::get_default_dtype_as_scalartype())));
}

c10::ScalarType floatingType(c10::ScalarType dtype) {
  return c10::isIntegralType(dtype, /*includeBool=*/true) ? c10::get_default_dtype_as_scalartype() : dtype;
}

Indices broadcastSizes(const Indices& a, const Indices& b) {
  Indices sizes = a;
  sizes.insert(sizes.begin(), std::max(a.size(), b.size()) - a.size(), 1);
  for (size_t k = 0; k < b.size(); ++k) {
    Index& size = sizes[sizes.size() - b.size() + k];
    if (b[k] != 1) {
      TSFUSER_CHECK(size == 1 || holds(equal(size, b[k])), "sizes {} and {} do not broadcast", size.hint(),
                    b[k].hint());
      size = size == 1 || b[k].isConstant() ? b[k] : size;
    }
  }
  return sizes;
}

Indices broadcastSizes(const Operands& operands) {
  Indices sizes;
  for (const Operand& operand : operands) {
    sizes = broadcastSizes(sizes, operand.sizes());
  }
  return sizes;
}

bool sameSizes(const Indices& a, const Indices& b) {
  if (a.size() != b.size()) {
    return false;
  }
  Indices same;
  for (size_t k = 0; k < a.size(); ++k) {
    same.push_back(equal(a[k], b[k]));
  }
  // Each equality is a guard of its own, which the simplifier can use.
  return allOf(same).hint() != 0 ? std::all_of(same.begin(), same.end(), holds) : holds(allOf(same));
}

void checkAlike(const Operand& a, const Operand& b, const char* both) {
  TSFUSER_SUPPORT(a.dtype() == b.dtype() && sameSizes(a.sizes(), b.sizes()), "{} differ in dtype or shape", both);
}

}  // namespace tsfuser
