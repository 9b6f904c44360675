#pragma once

// What one kernel computes at one point of its space: scalar values, with every view already pushed into the addresses
// of loads and stores. The segmenter makes these, and the schedulers weigh them and turn them into Fusions.

#include <deque>
#include <unordered_map>

#include "fuser/compile.h"

namespace tsfuser::schedule {

// Bit k stands for axis k.
using AxisSet = uint64_t;

constexpr AxisSet axisBit(size_t axis) {
  return AxisSet{1} << axis;
}

// An input, an output or a scratch buffer.
struct Array {
  Parameter parameter;
  DataType dtype = DataType::Float;
  int64_t alignment = kMaxVectorBytes;
  bool is_scalar = false;  // passed by value
};

struct Value {
  enum class Kind : uint8_t {
    Constant,     // `number`
    Parameter,    // the scalar `array`
    Coordinate,   // `index`
    Elementwise,  // `op` of the operands
    Load,         // array[index], or 0 where `guard` fails
    Check,        // operand 0, asserted to be below `index` where `guard` holds
    Reduce,       // `op` of operand 0 over the kernel's reduced axes, starting from `number`
    Store,        // sets (`op` is Copy) or atomically adds to array[index] where `guard` holds
    ColumnStore,  // stores `op` of operand 0 over each part of the rows; see KernelGraph::parts
  };
  Kind kind = Kind::Elementwise;
  DataType dtype = DataType::Float;
  Op op = Op::Copy;
  bool approximate = false;
  Number number = false;
  const Array* array = nullptr;
  Index index = 0;
  Index guard = 1;
  // The last ones give the values of `lookups`, the variables of `index` and `guard` that are not axes.
  std::vector<const Value*> operands;
  Indices lookups;

  AxisSet axes = 0;  // that it varies along; a store is made once at each point of its own
  int stage = 0;     // the most reductions on a path to it
  size_t id = 0;

  bool isStore() const { return kind == Kind::Store || kind == Kind::ColumnStore; }
  bool isAccess() const { return kind == Kind::Load || kind == Kind::Store; }
};

using Values = std::vector<const Value*>;

struct Axis {
  Index extent;
  Index variable;
};

class KernelGraph {
 public:
  // No extent is 0, or the constant 1.
  KernelGraph(IndexContext& context, const Indices& extents, AxisSet reduced);

  IndexContext& context() const { return context_; }
  const std::vector<Axis>& axes() const { return axes_; }
  AxisSet all() const { return axisBit(axes_.size()) - 1; }
  AxisSet reduced() const { return reduced_; }
  AxisSet kept() const { return all() & ~reduced_; }

  Indices extents(AxisSet axes) const;
  Indices variables(AxisSet axes) const;
  Index count(AxisSet axes) const { return product(extents(axes)); }
  AxisSet axesOf(const Index& index) const;
  AxisSet axesOf(const Indices& indices) const;

  // The one value that equals `value`. Its look-ups, axes and stage are filled in here.
  const Value* add(Value value);
  // The variable that stands in indices for `value`, which has been checked to be below `extent`.
  Index lookup(const Value* value, const Index& extent);

  // Stores and checks. All else is computed only as they need it.
  Values roots;
  // Every value that a root needs, each after its operands.
  Values live() const;

  // Column stores sum over the kept axes that are not in `batch`, in this many parts, into [batch, parts, reduced].
  AxisSet batch = 0;
  int64_t parts = 0;

  // Writes the extent of `axis` as a visible multiple of `factor` everywhere, which a guard must have made it.
  void showMultiple(size_t axis, int64_t factor);

 private:
  struct Hash {
    size_t operator()(const Value* value) const;
  };
  struct Equal {
    bool operator()(const Value* a, const Value* b) const;
  };

  IndexContext& context_;
  std::vector<Axis> axes_;
  AxisSet reduced_;
  std::deque<Value> values_;
  std::unordered_set<const Value*, Hash, Equal> interned_;
  std::unordered_map<const Value*, Index> lookup_of_;
  std::unordered_map<Index, const Value*> looked_up_;
};

}  // namespace tsfuser::schedule
