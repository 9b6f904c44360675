#pragma once

#include <memory>
#include <optional>

#include "fuser/index/index_map.h"
#include "fuser/ir/data_type.h"
#include "fuser/ir/op.h"

namespace tsfuser {

struct LibraryCall;
struct SparseMatrix;
class TensorView;

// What an expression computes. An operand that is "aligned" has the output's rank, or rank 0, and is read at the
// output's own coordinates, with 0 along its broadcast axes.
enum class ExprKind : uint8_t {
  Constant,     // `number`, at rank 0
  Iota,         // the one coordinate that `map` gives
  Elementwise,  // `op` of aligned operands
  Broadcast,    // operand 0 with a new broadcast axis wherever `new_axes` is true
  Reduce,       // `op` over the output's reduction axes, starting from `number`
  // Operand 0 at the coordinates that `map` gives, or 0 where it gives none. The other operands are aligned, and are
  // the map's looked-up values.
  Read,
  // Operand 0 with each element of operand 1 added where `map` sends it, or stored there if `op` is Copy. The other
  // operands are aligned with operand 1, and are the map's looked-up values.
  Accumulate,
  // Stores (`op` is Copy) or atomically adds (Add) each element of operand 1 where `map` sends it in operand 0, which
  // is an input. The other operands are as for Accumulate. Its output has operand 1's axes and no value.
  Write,
  // Operand 0, an index, after asserting that it is from 0 to below the coordinate that `map` gives. Out of range it
  // gives 0, so that no later access leaves its tensor. Nothing is asserted where the map's predicate is 0.
  CheckIndex,
  // Result number `result` of `call`. Each result of a call has an expression of its own, with the same operands.
  Library,
  // `matrix` times each vector along the last axis of operand 0. A zero of the matrix is not multiplied by anything.
  SparseProduct,
};

// The definition of one tensor.
struct Expr {
  ExprKind kind = ExprKind::Elementwise;
  Op op = Op::Copy;
  std::vector<TensorView*> operands;
  TensorView* output = nullptr;

  Number number;
  std::vector<bool> new_axes;
  IndexMap map;
  // Of a Read that takes no element twice: the map from operand 0's coordinates to the output's.
  std::optional<IndexMap> inverse;
  // Eager rounds this result to 16 bits, so a hardware approximation is accurate enough.
  bool approximate = false;
  // Of a Copy: the 16-bit type that eager rounds the value to. It stays as a mark on the op's result once roundings are
  // resolved. See fuser/ops/rounding.h.
  std::optional<DataType> deferred_rounding;

  std::shared_ptr<const LibraryCall> call;
  size_t result = 0;
  std::shared_ptr<const SparseMatrix> matrix;

  bool applies(Op wanted) const { return kind == ExprKind::Elementwise && op == wanted; }
  // Whether each element of the output is an element of operand 0 that the coordinates alone pick, as in a view.
  bool isView() const {
    return kind == ExprKind::Broadcast ||
           (kind == ExprKind::Read && operands.size() == 1 && map.result().predicate == 1) ||
           ((applies(Op::Copy) || applies(Op::Detach)) && !deferred_rounding);
  }
  // Whether it only rearranges or converts its one operand. Its gradient then needs nothing of forward.
  bool isViewOrCast() const {
    return applies(Op::Copy) || applies(Op::Cast) || kind == ExprKind::Broadcast ||
           (kind == ExprKind::Read && operands.size() == 1);
  }
  // Whether operand `k` is read at the output's own coordinates, and not through `map`.
  bool isAligned(size_t k) const {
    return kind != ExprKind::Accumulate && kind != ExprKind::Library && kind != ExprKind::SparseProduct &&
           (k > 0 || (kind != ExprKind::Read && kind != ExprKind::Write));
  }
};

}  // namespace tsfuser
