#pragma once

#include <c10/core/Scalar.h>
#include <c10/core/ScalarType.h>

#include <memory>
#include <optional>

#include "fuser/ops/views.h"

namespace tsfuser {

class Definition;
class HostItem;
struct HostValue;
class Storage;

// A tensor or a number of the program being built, as eager would have it. Copies name the same tensor.
//
// A device tensor is a view of a Storage. A host tensor (0-dim, on the CPU) or a number is worked out by the host at
// each call; both have rank 0. Each size is a constant, or else is guarded to be 2 or more.
//
// IR values are held in the compute type of their dtype, so a 16-bit float is a Float that may not be rounded yet.
//
// A complex tensor is a real one with a further last axis, which holds the two parts of each number. Its sizes, strides
// and views are those of the complex tensor. Only `reals()` has a value, so a row that knows no better refuses it.
class Operand {
 public:
  // A fresh tensor that holds `value`, converted to `dtype`'s compute type. `strides` are dense.
  static Operand fresh(TensorView* value, c10::ScalarType dtype, const Indices& strides);
  static Operand argument(Definition& definition, size_t k);
  // A number or a host tensor.
  static Operand onHost(std::shared_ptr<HostItem> item);

  bool isNumber() const;
  // A number or a host tensor.
  bool isHost() const;
  // Whether type promotion counts it as a number: it is one, or is a number that PyTorch has wrapped in a tensor.
  bool isWrapped() const;
  // Bool, Long or Double for a number.
  c10::ScalarType dtype() const;
  int rank() const { return static_cast<int>(sizes().size()); }
  const Indices& sizes() const;
  const Indices& strides() const;
  const Index& offset() const;
  const Index& size(int64_t dim) const { return sizes().at(wrapAxis(dim, rank())); }
  Index numel() const { return product(sizes()); }
  bool isEmpty() const;

  bool isComplex() const { return c10::isComplexType(dtype()); }
  // Whether it shows the conjugates of the numbers in its memory, as the result of eager's `conj` does.
  bool isConjugate() const;
  // The memory of a complex device tensor, as real numbers. Any other operand is itself.
  Operand reals() const;
  // The other way round. The last axis has size 2 and stride 1, and the offset and the other strides are even.
  Operand asComplex(bool is_conjugate = false) const;

  // Its present value, in the compute type of its own dtype.
  TensorView* value() const { return as(dtype()); }
  // Its value converted to `dtype` as eager converts an operand, in `dtype`'s compute type. A device tensor of another
  // dtype is rounded to a 16-bit `dtype`; a number or a host tensor keeps the digits of a Float.
  TensorView* as(c10::ScalarType dtype) const;
  // The same, but always rounded to `dtype`: for comparisons, and for values that are stored as they are.
  TensorView* roundedAs(c10::ScalarType dtype) const;
  // roundedAs, where eager raises if a number or a host tensor overflows `dtype`. Such a call is refused.
  TensorView* checkedAs(c10::ScalarType dtype) const;

  // The value of a number or a host tensor that is a constant of the graph.
  std::optional<c10::Scalar> literal() const;
  // Whether a number or a host tensor meets `condition`. The build is reused only while the answer stays the same.
  bool meets(std::function<bool(const c10::Scalar&)> condition) const;
  // The number that the host makes from a number or a host tensor at each call. Its type may not depend on the value.
  Operand mapped(std::function<c10::Scalar(const c10::Scalar&)> function) const;
  HostValue hostValue() const;
  // Null for a device tensor.
  const std::shared_ptr<HostItem>& hostItem() const;

  // An alias of a device tensor. `offset` counts from the first element of the storage.
  Operand viewed(View view, Indices strides, const Index& offset) const;
  // An alias that no gradient passes.
  Operand detached() const;
  bool isSameTensor(const Operand& other) const { return state_ == other.state_; }
  // Null for a number or a host tensor.
  Storage* storage() const;
  // Whether it is the tensor that its storage was made for, and not an alias of that.
  bool isBase() const;
  bool isDetached() const;

  // Replaces the elements of a device tensor with `value`, which is converted and expanded to fit. Every alias sees
  // the change. Some ops, such as batch_norm for its running statistics, leave the version counter alone.
  void write(TensorView* value, bool bumps_version = true) const;

 private:
  struct State;
  explicit Operand(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

using Operands = std::vector<Operand>;

// The IR type in which values of `dtype` are held. Throws Unsupported for complex, quantized and 8-bit float types.
DataType computeTypeOf(c10::ScalarType dtype);
// `value` converted to `dtype`, with a real rounding if that is a 16-bit float, and held in its compute type.
TensorView* roundTo(TensorView* value, c10::ScalarType dtype);

}  // namespace tsfuser
