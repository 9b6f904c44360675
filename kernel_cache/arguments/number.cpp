#include "kernel_cache/arguments/number.h"

#include "fuser/error.h"
#include "kernel_cache/host_tensor.h"

namespace tsfuser {

Number toNumber(const c10::IValue& value) {
  if (value.isDouble()) {
    return value.toDouble();
  }
  if (value.isInt()) {
    return value.toInt();
  }
  if (value.isBool()) {
    return value.toBool();
  }
  TSFUSER_SUPPORT(value.isTensor() && value.toTensor().defined(), "a {} is not a real number", value.tagKind());
  return toNumber(scalarOf(value));
}

}  // namespace tsfuser
