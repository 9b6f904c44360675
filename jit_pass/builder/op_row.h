#pragma once

// All that tsfuser knows of one op. The rows themselves are in jit_pass/ops.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace c10 {
struct IValue;
}  // namespace c10

namespace tsfuser {

class Call;
class Index;
class SymbolicValue;

enum class OpKind : uint8_t {
  Compute,  // makes fresh tensors; factories too
  View,     // may return an alias of its first input
  InPlace,  // writes an argument
  Random,   // draws numbers, and may alias or write as its schema says
  Host,     // sizes, dtypes, devices, numbers and list plumbing
  Library,  // makes fresh tensors with PyTorch's own kernels, as a library step of a group
};

// When PyTorch's kernel for an op is so slow that the op is worth fusing even if it has no neighbour to fuse with.
enum class SlowAlone : uint8_t {
  IfBroadcasting,  // if the op is elementwise and its operands differ in layout, as PyTorch then uses no vectors
  In16Bits,        // it does so much arithmetic that, with few bytes to move, arithmetic bounds its speed
  Always,          // PyTorch's reductions and norms are as fast as memory only at some widths
};

// The dtype to which autocast converts an op's operands.
enum class AutocastType : uint8_t {
  Float32,
  Lower,   // the 16-bit dtype that autocast was given
  Widest,  // that dtype if all operands have it, and otherwise float32
};

// What an op gives for whole numbers, as an expression. With it, a size that the program works out from other sizes
// stays symbolic, and a new size costs no new kernel.
struct IntegerRule {
  size_t operands = 0;  // how many of the arguments, from the first, must be whole numbers if they are there
  Index (*apply)(const std::vector<SymbolicValue>& arguments) = nullptr;
};

// An op's arguments in the schema's order, with null for each that is not a constant of the program.
using ConstantArguments = std::vector<const c10::IValue*>;

struct OpRow {
  // The name and overload of an ATen schema: "aten::add.Tensor", "aten::relu". A row is left out if the PyTorch at hand
  // has no such schema.
  std::string schema;
  OpKind kind = OpKind::Compute;
  // Gives the op's results. It throws wherever eager would raise, and the group then runs unfused. A Library row that
  // has none joins no group.
  std::function<void(Call&)> build;
  // If there is one, the op joins a group only where it is true.
  std::function<bool(const ConstantArguments&)> accepts = nullptr;

  // For the builder.

  // What builds the op if an argument is complex. A Host row needs none, and any other op then stays with PyTorch.
  std::function<void(Call&)> build_complex = nullptr;
  // PyTorch's dispatcher tells whether autocast converts the operands at all.
  AutocastType autocast_type = AutocastType::Float32;
  // For an op that autocast does not see itself: the schema of the op that it calls, which autocast does see.
  const char* autocast_as = nullptr;
  IntegerRule on_integers = {};

  // For the graph pass.

  SlowAlone slow_alone = SlowAlone::IfBroadcasting;
  // Whether this View launches a copy where the dtype or the strides allow no alias.
  bool may_copy = false;
  // Whether it turns a tensor's one element into a number, and so waits for the tensor's device.
  bool reads_number = false;
  // Whether it asks about the thread's modes or about autograd, and so may answer differently for equal arguments.
  bool reads_modes = false;
  // Whether it gives the same result when a wrapped number, as its second argument, is replaced by the number itself.
  bool takes_unwrapped_number = false;
  // Whether it writes its running statistics at every call, though its schema shows neither a write nor a mode.
  bool updates_statistics = false;
  // Whether eager's backward pass saves the op's result, or its tensor operands, which then must not change anyway.
  bool saves_result = false;
  bool saves_operands = false;
  // Whether its kernels may hold the nonzeros of an operand that the script stores.
  bool takes_tables = false;
  // For a convolution: the number of axes that it slides along, or 0 if only its arguments tell.
  std::optional<size_t> convolved_axes = std::nullopt;
  // For an op that takes its parameters in a list named `params`: how many there can be, if the constants tell.
  std::optional<size_t> (*most_parameters)(const ConstantArguments&) = nullptr;
};

// One schema that a row serves.
struct OpEntry {
  std::string name;  // with the overload
  OpKind kind = OpKind::Compute;
  const OpRow* row = nullptr;
  bool derived = false;  // whether this is the in-place form of the row's own schema
};

}  // namespace tsfuser
