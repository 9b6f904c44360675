#pragma once

#include "kernel_cache/definition.h"
#include "kernel_cache/host_tensor.h"

namespace tsfuser {

// One value that the host works out: a number, a host tensor, a device, a list.
//
// A whole number may also have an Index. One that comes from sizes is known as that from the start. One that comes
// from an argument is turned into an Index only on demand, since each of its values then needs a plan of its own.
class HostItem {
 public:
  HostItem(Definition& definition, HostValue value, bool is_literal);
  // An int, or a bool that is true where `value` is 1.
  HostItem(Definition& definition, const Index& value, bool is_condition);

  Definition& definition() const { return *definition_; }
  HostValue host();
  // The value now, for its type alone.
  const c10::IValue& peek() const { return now_; }
  // The value now. The build is reused only while it stays so.
  const c10::IValue& pin();
  // Whether it is the same at every call.
  bool isLiteral() const { return is_literal_; }

  // An int, a bool, or a host tensor of an integer type.
  bool isWhole() const;
  // Whether `index` costs nothing.
  bool isKnown() const { return known_.has_value(); }
  Index index();
  void setIndex(const Index& value);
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
