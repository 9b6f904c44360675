#pragma once

// The statements of a lowered kernel. They act on elements of buffers, and each becomes a line or a block of CUDA.

#include <functional>
#include <optional>
#include <type_traits>
#include <variant>

#include "fuser/compilation.h"
#include "fuser/ir/tensor_view.h"

namespace tsfuser::lower {

// An array in registers, in shared memory or in global memory, or a scalar parameter of the kernel.
struct Buffer {
  std::string name;
  DataType dtype = DataType::Float;
  MemoryType memory = MemoryType::Local;
  Index size = 1;  // in elements; not kept for Global
  Index offset;    // of a Shared buffer, in bytes
  int64_t alignment = kMaxVectorBytes;
  Parameter parameter;  // that brings a Global or Parameter buffer
  bool is_zeroed = false;
  bool is_written = false;
};

// An element of a buffer, or with no buffer a literal.
struct Element {
  enum class Access : uint8_t {
    Plain,
    Coherent,  // another block has written it
  };
  Buffer* buffer = nullptr;
  Index index = 0;
  Access access = Access::Plain;
  Number number = false;
  DataType literal_type = DataType::Bool;

  DataType dtype() const { return buffer == nullptr ? literal_type : buffer->dtype; }
  bool isIn(MemoryType memory) const { return buffer != nullptr && buffer->memory == memory; }
};

class Statement;
using Block = std::vector<Statement>;

// Runs `body` for each value of `variable` from 0 to below `extent`.
struct Loop {
  Index variable;
  Index extent;
  ParallelType type = ParallelType::Serial;
  Block body;
};

struct If {
  Index predicate;
  Block body;
  Block otherwise;
};

// Declares a buffer in registers.
struct Allocate {
  Buffer* buffer = nullptr;
};

// target = op(operands)
struct Assign {
  Element target;
  std::vector<Element> operands;
  Op op = Op::Copy;
  bool approximate = false;
};

// target = value
struct AssignIndex {
  Element target;
  Index value;
};

// target = source if that is from 0 to below `extent`. Otherwise target = 0, and it is an error where `predicate`
// holds.
struct AssignChecked {
  Element target;
  Element source;
  Index extent;
  Index predicate;
};

// variable = source, so that index expressions can use a value that was read from an index tensor.
struct Lookup {
  Index variable;
  Element source;
};

// Copies `width` consecutive elements between registers and memory with one instruction.
struct VectorCopy {
  Element target;
  Element source;
  int64_t width = 1;
  Index predicate = 1;  // a load gives zeros where it fails
};

// Asks the L2 cache to fetch `count` consecutive elements of global memory. It does not wait, and changes no value.
struct Prefetch {
  Element source;
  Index count;
};

// target += source
struct AtomicAdd {
  Element target;
  Element source;
};

// Combines `target` by `op` across the lanes of a warp whose numbers differ only in the bits from `first_bit` to below
// `end_bit`. Both are powers of two. With Copy there is one such bit, and the two lanes trade their values.
struct Shuffle {
  Element target;
  Op op = Op::Add;
  int64_t first_bit = 1;
  int64_t end_bit = 1;
};

// Counts this block's arrival in `counter`, and sets the variable `is_last` in the last of `blocks` blocks to arrive.
// `flag` is the shared word that passes the answer to all threads, so this is also a barrier.
struct Ticket {
  Index is_last;
  Element counter;
  Index blocks;
  Buffer* flag = nullptr;
};

// Hides 16-bit values in registers from the CUDA compiler, which would otherwise hold them as floats.
struct KeepPacked {
  Buffer* buffer = nullptr;
};

struct Barrier {};  // of the block
struct ClusterBarrier {};

// The blocks of a cluster write into each other's shared memory. A block's mailbox counts the bytes that have arrived.
struct OpenMailbox {
  Buffer* mailbox = nullptr;
};

// The two halves of the barrier after which every block's mailboxes are open.
struct ClusterArrive {};
struct ClusterWait {};

// target = source, where `target` and `mailbox` are those of block `receiver` of the cluster.
struct Send {
  Element target;
  Element source;
  Index receiver;
  Buffer* mailbox = nullptr;
};

// Waits until `bytes` have arrived at a mailbox that has been waited on `earlier_uses` times before.
struct Receive {
  Buffer* mailbox = nullptr;
  Index bytes;
  Index earlier_uses;
};

// Any one of the above.
class Statement {
 public:
  using Node = std::variant<Loop, If, Allocate, Assign, AssignIndex, AssignChecked, Lookup, VectorCopy, Prefetch,
                            AtomicAdd, Shuffle, Ticket, KeepPacked, Barrier, ClusterBarrier, OpenMailbox, ClusterArrive,
                            ClusterWait, Send, Receive>;

  template <class T, class = std::enable_if_t<std::is_aggregate_v<T>>>
  Statement(T node) : node_(std::move(node)) {}  // NOLINT(google-explicit-constructor): each node is a statement

  template <class... Ts>
  bool is() const {
    return (std::holds_alternative<Ts>(node_) || ...);
  }
  // Null if it is another kind of statement.
  template <class T>
  T* as() {
    return std::get_if<T>(&node_);
  }
  template <class T>
  const T* as() const {
    return std::get_if<T>(&node_);
  }
  const Node& node() const { return node_; }

 private:
  Node node_;
};

Element literal(const Number& number, DataType dtype);
// Loads `count` consecutive elements of `memory` into `registers`, or stores them.
Statement transfer(const Element& registers, const Element& memory, int64_t count, bool is_load);

// These append to `block`, and leave out a loop or a test that is not needed.
void appendLoop(Block& block, const Index& variable, const Index& extent, ParallelType type, Block body);
void appendIf(Block& block, const Index& predicate, Block body);
void append(Block& block, Block more);

// The body of a Loop or an If, and null for any other statement.
Block* bodyOf(Statement& statement);
// Calls `visit` on every statement, outer ones first.
void forEachStatement(const Block& block, const std::function<void(const Statement&)>& visit);

// What one statement names, apart from the statements inside it.
struct Uses {
  std::optional<Element> written = std::nullopt;
  std::vector<Element> read = {};
  Indices indices = {};  // other than those of the elements
};
Uses usesOf(const Statement& statement);

// The parts of a conjunction.
Indices conjuncts(const Index& predicate);

}  // namespace tsfuser::lower
