#pragma once

#include "kernel_cache/definition.h"
#include "kernel_cache/host_tensor.h"

namespace tsfuser {

// One value that the host works out: a number, a host tensor, a device, a list.
//
// A whole number may also have an Index, with which it can serve as a size or an offset. A number that comes from sizes
// has its Index from the start. A number that comes from an argument gets one only when a row asks for it, because from
// then on each value of that argument needs a plan of its own.
class HostItem {
 public:
  HostItem(Definition& definition, HostValue value, bool is_literal);
  // An int, or a bool that is true where `value` is 1.
  HostItem(Definition& definition, const Index& value, bool is_condition);

  Definition& definition() const { return *definition_; }
  HostValue host();
  // The value at the call at hand. Only its type is sure to be the same at other calls.
  const c10::IValue& peek() const { return now_; }
  // The value at the call at hand. The build is reused only for calls at which it is the same.
  const c10::IValue& pin();
  // Whether it is the same at every call.
  bool isLiteral() const { return is_literal_; }

  // An int, a bool, or a host tensor of an integer type.
  bool isWhole() const;
  // Whether it already has an Index, so that asking for one makes no plan depend on more arguments.
  bool isKnown() const { return known_.has_value(); }
  Index index();
  void setIndex(const Index& value);
  // `derive` gives the Index, and is called only if that is ever asked for.
  void deferIndex(std::function<Index()> derive) { derive_ = std::move(derive); }

  // A number or a host tensor as a tensor of rank 0.
  TensorView* scalar(DataType dtype);

 private:
  Definition* definition_;
  c10::IValue now_;
  bool is_literal_;
  std::optional<HostValue> host_;
  std::optional<Index> known_;
  std::optional<Index> derived_;
  std::function<Index()> derive_;
  std::vector<TensorView*> scalars_;
};

}  // namespace tsfuser
