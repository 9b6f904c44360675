#pragma once

#include "fuser/segment/homes.h"

namespace tsfuser::segment {

using schedule::AxisSet;
using schedule::KernelGraph;
using schedule::Value;

using TensorSet = std::unordered_set<const TensorView*>;

// Works out the element of a tensor at given coordinates, as values of a kernel. This is what makes glue free: a view
// only changes the coordinates that are asked of its source, until an input turns them into an address.
class Evaluator {
 public:
  // A reduction that was asked for.
  struct Request {
    const TensorView* tensor;
    Indices coordinates;
    Index count;  // of the elements that it combines

    // Whether a kernel with a result for each of `rows` would compute few of them twice.
    bool isWorthRows(const Index& rows) const;
  };

  // Long reductions are computed by the kernel where they suit its rows, unless they are in `loaded`.
  Evaluator(Homes& homes, KernelGraph& graph, const TensorSet& loaded)
      : homes_(homes), graph_(graph), loaded_(loaded) {}

  // Where `guard` is 0 the coordinates may be anything, and so may the value.
  const Value* evaluate(const TensorView* tensor, Indices coordinates, Index guard);
  // The same, but by its definition even if it is cut or loaded.
  const Value* compute(const TensorView* tensor, const Indices& coordinates, const Index& guard);
  // Where the map of `expr` sends the point at `coordinates`.
  Mapped applyMap(const Expr& expr, size_t first_lookup, const Indices& coordinates, const Index& guard);
  const Value* operandAt(const TensorView* operand, const Indices& coordinates, const Index& guard) {
    return evaluate(operand, operand->rank() == 0 ? Indices{} : coordinates, guard);
  }
  const Value* constant(const Number& number, DataType dtype);
  const Value* where(const Index& condition, const Value* value, const Value* otherwise);

  // The tensors, other than inputs, that were read from memory, in order.
  const std::vector<const TensorView*>& needs() const { return needs_; }
  const schedule::Values& checks() const { return checks_; }
  // Long reductions that were computed, those that were loaded because they did not suit, and short ones.
  const std::vector<Request>& inlined() const { return inlined_; }
  const std::vector<Request>& misfits() const { return misfits_; }
  const std::vector<Request>& unrolled() const { return unrolled_; }

  // At how many places tensors were evaluated, in all.
  size_t pointCount() const { return point_count_; }
  // The tensor to cut because it is computed at too many places, if any. `root` is never it.
  const TensorView* crowded(const TensorView* root) const;
  // Thrown when evaluation has grown too large to go on; `crowded` then has an answer.
  struct Overflow {};

 private:
  struct Point {
    Indices coordinates;
    Index guard;

    bool operator==(const Point& other) const { return guard == other.guard && coordinates == other.coordinates; }
  };
  struct PointHash {
    size_t operator()(const Point& point) const;
  };
  using Points = std::unordered_map<Point, const Value*, PointHash>;

  const Value* load(const TensorView* tensor, const Indices& coordinates, const Index& guard);
  const Value* elementwise(Op op, DataType dtype, schedule::Values operands, bool approximate = false);
  const Value* computeElementwise(const Expr& expr, const Indices& coordinates, const Index& guard);
  const Value* computeRead(const Expr& expr, const Indices& coordinates, const Index& guard);
  const Value* computeCheck(const Expr& expr, const Indices& coordinates, const Index& guard);
  const Value* computeReduction(const Expr& expr, const Indices& coordinates, const Index& guard, bool may_load);
  const Value* coordinate(const Index& index, DataType dtype);
  bool suitsRows(const Request& request, const Index& guard) const;
  bool isRedundant(const TensorView* tensor, const Points& points) const;
  bool hasOverflowed() const;
  int nestedDivisions(const Index& index);

  Homes& homes_;
  KernelGraph& graph_;
  const TensorSet& loaded_;
  std::unordered_map<const TensorView*, Points> points_;
  size_t point_count_ = 0;
  std::unordered_map<Index, int> nested_divisions_;
  std::vector<const TensorView*> needs_;
  schedule::Values checks_;
  std::vector<Request> inlined_;
  std::vector<Request> misfits_;
  std::vector<Request> unrolled_;
};

}  // namespace tsfuser::segment
