#pragma once

#include <type_traits>

#include "fuser/ir/fusion.h"

namespace tsfuser {

// An operand or a result of arithmetic: a tensor, or a number that takes its type from the tensors beside it. It
// converts to and from TensorView*, and has the operators that a pointer cannot have.
class Term {
 public:
  // NOLINTBEGIN(google-explicit-constructor): tensors and numbers are terms
  Term(TensorView* tensor) : tensor_(tensor) {}
  Term(const Number& number) : number_(number) {}
  template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
  Term(T number) : number_(static_cast<Widened<T>>(number)) {}
  operator TensorView*() const { return tensor(); }
  // NOLINTEND(google-explicit-constructor)

  bool isNumber() const { return tensor_ == nullptr; }
  const Number& number() const { return number_; }
  // Bool, Int64 or Double for a number.
  DataType dtype() const;
  // A number becomes a constant of FusionGuard's Fusion.
  TensorView* tensor() const;
  TensorView* operator->() const { return tensor(); }

 private:
  template <typename T>
  using Widened =
      std::conditional_t<std::is_same_v<T, bool>, bool, std::conditional_t<std::is_integral_v<T>, int64_t, double>>;

  TensorView* tensor_ = nullptr;
  Number number_;
};

using Terms = std::vector<Term>;

// The type in which `terms` are combined. It is PyTorch's result type, but Float in place of a 16-bit float: such
// results stay wide until they are cast.
DataType commonType(const Terms& terms);
// Float for Bool and the integers, and otherwise commonType.
DataType commonFloatingType(const Terms& terms);

// `term` as a tensor of `dtype`.
Term convert(const Term& term, DataType dtype);
// A size or another host expression, as a tensor of rank 0.
Term indexValue(const Index& value, DataType dtype);

// `op` of `operands` in the types that they have, with leading axes added to those of lower rank.
Term applyBroadcasting(Op op, Tensors operands, DataType result_type);
// `op` of `operands`, all converted to `dtype`. The result has that type too.
Term applyIn(DataType dtype, Op op, const Terms& operands);

}  // namespace tsfuser
