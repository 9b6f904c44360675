#pragma once

// A lowered kernel: statements over elements of buffers.

#include <array>
#include <deque>
#include <unordered_map>

#include "fuser/compilation.h"
#include "fuser/ir/fusion.h"

namespace tsfuser::lower {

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

struct Statement {
  enum class Kind : uint8_t {
    Loop,            // `body` for each value of `variable` below `value`
    If,              // `body` if `value`, else `otherwise`
    Allocate,        // `target`'s buffer
    Assign,          // target = op(operands)
    Evaluate,        // target = value
    Bind,            // variable = operands[0]
    Move,            // `count` consecutive elements from operands[0] to target, as one vector
    AtomicAdd,       // target += operands[0]
    Check,           // target = operands[0], or 0 if that is not below `value`: an error where `condition` holds
    Shuffle,         // combines target by `op` over the lanes that differ in the bits from `value` to below `count`
    Ticket,          // variable = whether this is the last of `value` blocks to reach operands[0]; target is its flag
    KeepPacked,      // hides `target`'s buffer from the optimiser, so that it is not held in a wider form
    Barrier,         // of the block
    ClusterBarrier,  // of the cluster
    OpenMailbox,     // `target`
    ClusterArrive,   // the two halves of the barrier after which every block's mailboxes are open
    ClusterWait,
    Send,     // target = operands[0] in the cluster's block `value`, whose mailbox is operands[1]
    Receive,  // waits for `value` bytes at the mailbox `target`, whose index counts its earlier uses
  };
  Kind kind = Kind::Assign;
  Element target;
  std::vector<Element> operands;
  Op op = Op::Copy;
  bool approximate = false;
  Index variable;
  Index value;
  Index condition = 1;
  int64_t count = 0;
  ParallelType loop_type = ParallelType::Serial;
  std::vector<Statement> body;
  std::vector<Statement> otherwise;
};

using Block = std::vector<Statement>;

constexpr std::array<ParallelType, 3> kBlockTypes{ParallelType::BIDx, ParallelType::BIDy, ParallelType::BIDz};
constexpr std::array<ParallelType, 3> kThreadTypes{ParallelType::TIDx, ParallelType::TIDy, ParallelType::TIDz};

// A dimension of the grid or of the block.
struct LaunchDimension {
  Index extent = 1;
  Index variable = 0;
};

struct Kernel {
  std::deque<Buffer> buffers;
  Block body;
  std::map<ParallelType, LaunchDimension> launch;  // all six
  std::array<Index, 3> cluster{1, 1, 1};
  Index shared_bytes;
  Indices scratch_bytes;
  DataType index_type = DataType::Int32;

  Buffer* addLocal(std::string name, DataType dtype, const Index& size);
  Buffer* addShared(std::string name, DataType dtype, const Index& size);
  Index threadsPerBlock() const;
};

Element literal(const Number& number, DataType dtype);
Statement statement(Statement::Kind kind, Element target = {}, std::vector<Element> operands = {}, Op op = Op::Copy);
Statement assign(Element target, std::vector<Element> operands, Op op = Op::Copy);
// Loads `count` consecutive elements of `memory` into `registers`, or stores them.
Statement transfer(const Element& registers, const Element& memory, int64_t count, bool is_load);

// These append to `block`, and leave out a loop or a test that is not needed.
void appendLoop(Block& block, const Index& variable, const Index& extent, ParallelType type, Block body);
void appendIf(Block& block, const Index& condition, Block body);
void append(Block& block, Block more);

// Calls `visit` on every statement, outer ones first.
void forEachStatement(const Block& block, const std::function<void(const Statement&)>& visit);
// The index expressions of one statement, without those of its body.
Indices indicesOf(const Statement& statement);
// The parts of a conjunction.
Indices conjuncts(const Index& condition);

}  // namespace tsfuser::lower
