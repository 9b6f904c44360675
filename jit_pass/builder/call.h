#pragma once

// What a row of the op table sees of the op that it builds: its arguments, and ways to give its results.

#include "fuser/error.h"
#include "fuser/ops/primitives.h"
#include "jit_pass/builder/op_instance.h"
#include "jit_pass/builder/promotion.h"
#include "jit_pass/builder/strides.h"
#include "jit_pass/builder/symbolic_value.h"

namespace tsfuser {

// Arguments are numbered as in the schema, and those with defaults are there too. The Fusion is FusionGuard's.
class Call {
 public:
  // `device` is the kernels' device, once one is known.
  Call(Definition& definition, std::optional<c10::Device>& device, const OpInstance& op, SymbolicValues arguments);

  // A call of another op, for a row that is built from other rows.
  Call inner(const OpInstance& op, SymbolicValues arguments) const {
    return {*definition_, *device_, op, std::move(arguments)};
  }

  Definition& definition() const { return *definition_; }
  const OpInstance& op() const { return *op_; }
  // Whether the row's result is going to be written to argument 0.
  bool isInPlace() const { return op_->entry.derived; }
  // Whether grad mode is on and an argument of the group needs gradients.
  bool tracksGradients() const;
  // Whether, moreover, a gradient can pass from one of `values` to such an argument.
  bool tracksGradientsOf(const Tensors& values) const;

  size_t size() const { return arguments_.size(); }
  const std::vector<SymbolicValue>& arguments() const { return arguments_; }
  const SymbolicValue& argument(size_t k) const { return arguments_.at(k); }
  // None, or an undefined tensor.
  bool isNone(size_t k) const { return argument(k).isNone(); }

  // A device tensor. Throws Unsupported for a host tensor.
  Operand tensor(size_t k) const;
  std::optional<Operand> optionalTensor(size_t k) const;
  Operands tensors(size_t k) const;
  // A device tensor, a host tensor or a number. A number stays a kernel parameter unless it is a literal.
  Operand operand(size_t k) const { return argument(k).operand(); }
  // A literal that is not among the arguments.
  Operand number(const c10::Scalar& value) const;

  // Sizes and offsets, which stay symbolic.
  Index index(size_t k) const { return argument(k).index(); }
  Indices indices(size_t k) const;

  // These pin the argument: the build is reused only for calls at which it has the same value. Use them for axes, flags
  // and modes, never for data or sizes.
  c10::IValue pinned(size_t k) const { return argument(k).pin(); }
  int64_t integer(size_t k) const { return pinned(k).toInt(); }
  // Empty for None.
  std::vector<int64_t> integers(size_t k) const;
  bool flag(size_t k) const { return pinned(k).toBool(); }
  std::string text(size_t k) const { return pinned(k).toStringRef(); }
  // Argument `k` as an axis of a tensor of `rank`, counted from the front. Rank 0 takes 0 and -1, and gives 0.
  int axis(size_t k, int rank) const { return wrapAxis(integer(k), std::max(rank, 1)); }
  c10::ScalarType dtypeOr(size_t k, c10::ScalarType otherwise) const;
  c10::MemoryFormat formatOr(size_t k, c10::MemoryFormat otherwise) const;

  // The device of a tensor: the kernels' device, or the CPU for a host tensor.
  c10::Device deviceOf(const Operand& tensor) const;
  // For arguments (layout, device, pin_memory) from `k` on: throws Unsupported unless they ask for a strided, unpinned
  // tensor on the kernels' device. `otherwise` stands for a device of None.
  void checkPlacement(size_t k, c10::Device otherwise) const;
  // Throws Unsupported unless `device` is the kernels' device. One with no index is the current one of its type.
  void useDevice(c10::Device device) const;

  // Each of these adds the op's next result.
  void give(SymbolicValue result) { results_.push_back(std::move(result)); }
  // A fresh tensor with the broadcast shape of `operands`, to which `value` is expanded, and eager's strides for them.
  void giveElementwise(TensorView* value, c10::ScalarType dtype, const Operands& operands);
  // A fresh tensor with the shape of `value`.
  void giveContiguous(TensorView* value, c10::ScalarType dtype,
                      c10::MemoryFormat format = c10::MemoryFormat::Contiguous);
  // A fresh tensor with the shape of `like`, to which `value` is expanded, and the strides of empty_like.
  void giveLike(TensorView* value, c10::ScalarType dtype, const Operand& like,
                c10::MemoryFormat format = c10::MemoryFormat::Preserve);
  void giveTensors(const Operands& tensors);
  void giveUndefined();
  void giveLiteral(c10::IValue value);
  void giveInteger(const Index& value);
  void giveIntegers(const Indices& values);
  // Has the host run PyTorch's own implementation of the op at each call, and gives its result.
  void runOnHost();

  const std::vector<SymbolicValue>& results() const { return results_; }

 private:
  Definition* definition_;
  std::optional<c10::Device>* device_;
  const OpInstance* op_;
  std::vector<SymbolicValue> arguments_;
  std::vector<SymbolicValue> results_;
};

}  // namespace tsfuser
