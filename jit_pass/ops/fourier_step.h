#pragma once

// Fourier transforms as library steps, with gradients of any order. Complex operands and results are pairs of reals.

#include <c10/core/Device.h>

#include "jit_pass/builder/operand.h"

namespace tsfuser {

struct FourierTransform {
  enum class Kind : uint8_t { ComplexToComplex, RealToComplex, ComplexToReal };
  // By what the result is divided, numbered as in ATen.
  enum class Scale : uint8_t { One, RootOfCount, Count };

  Kind kind = Kind::ComplexToComplex;
  std::vector<int64_t> axes;
  Scale scale = Scale::One;
  bool is_forward = true;  // only a ComplexToComplex one has the choice
  // Whether the complex side lacks the half of the last of `axes` that follows from the other. A ComplexToReal one
  // does.
  bool is_halved = false;
  bool is_odd = false;  // the length of that axis in a real result
};

// A fresh tensor with eager's strides. `x` is float32, float64 or complex, as `transform` takes it, and is not empty.
Operand applyTransform(const FourierTransform& transform, const Operand& x, c10::Device device);

}  // namespace tsfuser
