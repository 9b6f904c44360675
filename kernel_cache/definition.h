#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "fuser/ir/fusion.h"

namespace tsfuser {

DataType toDataType(c10::ScalarType type);  // throws Unsupported
c10::ScalarType toScalarType(DataType type);

// A value that the host works out at each call: an argument, a number, a list, a 0-dim CPU tensor.
struct HostValue {
  int slot = -1;
};

// Pops its operands and pushes one result, as a TorchScript operator does.
using HostFunction = std::function<void(std::vector<c10::IValue>&)>;

// Device memory that a call may return: a tensor argument, or a tensor that the call allocates.
struct Memory {
  int id = -1;
};

struct BuildRecord;
class Contractions;
class SizePolicy;

// What a Program's build function fills in: a Fusion over the arguments at hand, and what a call returns.
//
// The result is reused for later arguments with the same types, dtypes, ranks, devices, size-0 and size-1 axes,
// contiguity, stride order and modes (default dtype, autocast, deterministic algorithms, which arguments need
// gradients). Anything else that the build depends on must be asked through `holds`, `specialize` or `pin`.
class Definition {
 public:
  Definition(c10::ArrayRef<c10::IValue> arguments, const SizePolicy& policy, BuildRecord& record);
  ~Definition();

  Fusion& fusion();
  // The arguments of the call at hand. Rely only on their types, dtypes and devices: take sizes from `tensor`, and
  // values from `pin`.
  c10::ArrayRef<c10::IValue> arguments() const;

  // The device that the kernels run on: that of the tensor arguments, host tensors aside, or else the one that was
  // named first here. Throws Unsupported for another device, or for one that has no kernels.
  void useDevice(c10::Device device);
  // Whether argument `k` is a 0-dim CPU tensor that is read on the host, as `hostArgument`.
  bool isHostTensor(size_t k) const;
  // Tensor argument `k` as an input of the Fusion, with its layout. Calls `useDevice`. Throws Unsupported for a sparse,
  // complex, nested or subclassed tensor, and so on.
  TensorView* tensor(size_t k);

  // Lets the kernels hold the nonzeros of these arguments, which are expected to keep their values. Each call checks
  // that they have. Name them before the first product is built.
  void allowTables(const std::vector<int>& arguments);
  // What builds the einsums of the Fusion, with those tables.
  Contractions& contractions();

  HostValue hostArgument(size_t k);
  HostValue hostConstant(c10::IValue value);
  // The int that a host expression comes to.
  HostValue hostInteger(const Index& value);
  // Runs `function` now and, if the result is used, at each call. If it throws at a later call, that call is refused.
  HostValue hostCall(HostFunction function, const std::vector<HostValue>& operands);
  // The value at the call at hand. Only its type is sure to be the same at other calls.
  const c10::IValue& peek(HostValue value) const;
  // The value at the call at hand. The build is reused only for calls at which it is the same.
  const c10::IValue& pin(HostValue value);
  // An int as an expression: a symbol for an argument, what was given to `hostInteger`, and otherwise pinned.
  Index integer(HostValue value);
  // The same for each element of a list of ints. Prefer it to `pin` for sizes: a list that is an argument gives
  // symbols.
  Indices integers(HostValue list);
  // A number or host tensor as a rank-0 tensor of `dtype`, converted by a C cast: a constant if it is one, and
  // otherwise a kernel parameter. `dtype` is not a 16-bit float.
  TensorView* scalar(HostValue value, DataType dtype);
  // Pins `condition` for a caller that does not need its value.
  void require(HostValue condition) { pin(condition); }

  // Philox's key and a counter of its own for one random op, as rank-0 Int64 tensors that are fresh at each call.
  std::pair<TensorView*, TensorView*> drawRandom();

  Memory argumentMemory(size_t k);
  // A new tensor that holds `value`, in its type. `strides` are dense. Each call gives another tensor.
  Memory materialize(TensorView* value, const Indices& strides);
  // Stores `values` where `map` sends them in tensor argument `k`. Stores may overlap only where they agree. A call
  // whose written arguments may overlap themselves or any other argument ends as Outcome::Overlap.
  void writeArgument(size_t k, TensorView* values, IndexMap map);
  // Adds `count` to the version counter of argument `k` at each call.
  void bumpVersion(size_t k, int count);

  // The call's results, in order.
  void returnTensor(Memory memory);
  // `offset` counts elements from the first of `memory`. No gradient passes a view that is `detached`.
  void returnView(Memory memory, const Indices& sizes, const Indices& strides, const Index& offset,
                  bool detached = false);
  void returnHost(HostValue value);

  // The rest is for callers that bring a Fusion of their own: FusionExecutor and autograd.

  BuildRecord& record();
  // Whether `size` follows from sizes that have been the same at every build. If so, it is guarded to stay as it is.
  bool pinIfSteady(const Index& size);
  // The sizes and the layout that `tensor` gives argument `k`. Given `sizes`, the argument is required to have those.
  std::pair<Indices, Layout> describe(size_t k, const std::optional<Indices>& sizes = std::nullopt);
  // Makes tensor argument `k` an input, with what `describe` gave or a weaker layout.
  TensorView* addTensor(size_t k, const Indices& sizes, Layout layout);
  // Int argument `k` as a new symbol, which the caller knows never to be below `lowest`.
  Index symbol(size_t k, int64_t lowest);
  // A kernel parameter whose bits are the low bits of int argument `k`.
  TensorView* rawScalar(size_t k, DataType dtype);
  // As `materialize`, but `output` itself becomes the Fusion's output.
  Memory allocate(TensorView* output, const Indices& strides);
  // Makes `output` an output that goes to argument `k`: a Write to it, or a tensor with its sizes and layout.
  void storeInArgument(size_t k, TensorView* output);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tsfuser
