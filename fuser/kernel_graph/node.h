#pragma once

// The nodes of a KernelGraph. Each is one scalar operation at one point of the kernel's iteration space.

#include <variant>

#include "fuser/compilation.h"
#include "fuser/ir/scan_kind.h"
#include "fuser/ir/tensor_view.h"
#include "fuser/kernel_graph/iteration_space.h"

namespace tsfuser {

// An input, an output or a scratch buffer, as one long row of elements.
struct GlobalBuffer {
  Parameter parameter;
  DataType dtype = DataType::Float;
  int64_t alignment = kMaxVectorBytes;
  bool is_scalar = false;  // an input that is passed by value
  Index elements = 0;      // of the tensor that it holds
  bool is_dense = true;    // whether their addresses are just those below `elements`

  bool isInput() const { return parameter.kind == Parameter::Kind::Input; }
  bool isScratch() const { return parameter.kind == Parameter::Kind::Scratch; }
};

namespace node {

struct Constant {
  Number number;
};

// The value of an input that is passed by value.
struct Scalar {
  const GlobalBuffer* buffer;
};

// The value of an index expression, such as a coordinate or a condition on one.
struct IndexValue {
  Index index;
};

// The coordinate along the one reduced axis, in a graph with ragged rows. Its operand is the length of the row, at most
// that axis's extent, and nothing is done past that. The rest of the graph knows the axis only through this node.
struct RaggedCoordinate {
  Index coordinate;
  Index total_length;  // summed along the axes that the operand varies along
};

struct Elementwise {
  Op op;
  bool approximate;
};

// What loads and stores have in common. Memory is touched only where `predicate` holds.
struct Access {
  const GlobalBuffer* buffer;
  Index address;
  Index predicate;
};

// Gives 0 where its predicate fails.
struct Load : Access {};

// Stores its operand, or adds it atomically.
struct Store : Access {
  bool is_atomic;
};

// Gives its operand, an index, and reports an error if that is not below `bound` where `predicate` holds.
struct Check {
  Index bound;
  Index predicate;
};

// Combines its operand over the row, starting from `initial`.
struct Reduce {
  Op op;
  Number initial;
};

// Combines its operands over the row as far as the present point. A graph with scans has one reduced axis, along which
// they all run the same way, and it has no reductions.
struct Scan {
  ScanKind kind;
  bool is_reversed;
};

// Combines its operand over the rows of each part, and stores the results. See KernelGraph::ColumnParts.
struct ColumnStore {
  const GlobalBuffer* buffer;
  Op op;
};

}  // namespace node

struct KernelNode {
  using Operation =
      std::variant<node::Constant, node::Scalar, node::IndexValue, node::RaggedCoordinate, node::Elementwise,
                   node::Load, node::Store, node::Check, node::Reduce, node::Scan, node::ColumnStore>;

  Operation operation;
  DataType dtype = DataType::Float;
  // The operation's own operands, followed by one for each of `lookups`.
  std::vector<const KernelNode*> operands;
  // The variables of its indices that are not axes. Each stands for the value of an operand, as in a gather.
  Indices lookups;

  AxisSet axes = 0;  // that it varies along; a store is made once at each point along its own
  int stage = 0;     // the most reductions or scans on a path to it
  size_t id = 0;     // greater than those of its operands

  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&operation);
  }
  template <typename Kind>
  bool is() const {
    return std::holds_alternative<Kind>(operation);
  }

  bool isOp(Op op) const { return is<node::Elementwise>() && as<node::Elementwise>()->op == op; }
  bool writesMemory() const { return is<node::Store>() || is<node::ColumnStore>(); }
  bool isAtomic() const { return is<node::Store>() && as<node::Store>()->is_atomic; }
  // Null unless it is a load or a store.
  const node::Access* access() const;
  // The buffer that it reads or writes, if any.
  const GlobalBuffer* buffer() const;
  // The index expressions of its operation.
  Indices indices() const;
  // Roughly how many instructions it takes.
  int64_t instructions() const;
};

using KernelNodes = std::vector<const KernelNode*>;

// `operation` with each of its index expressions passed through `rewrite`.
KernelNode::Operation rewriteIndices(KernelNode::Operation operation,
                                     const std::function<Index(const Index&)>& rewrite);

}  // namespace tsfuser
