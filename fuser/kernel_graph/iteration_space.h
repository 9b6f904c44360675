#pragma once

#include <unordered_map>

#include "fuser/index/index_context.h"

namespace tsfuser {

// A set of axes of an IterationSpace. Bit k stands for axis k.
using AxisSet = uint64_t;

constexpr AxisSet axisBit(size_t axis) {
  return AxisSet{1} << axis;
}

// The points at which a kernel or a loop nest does its work. Reductions run along the reduced axes. All the points
// with the same coordinates along the other axes, which are kept, are one row.
class IterationSpace {
 public:
  struct Axis {
    Index extent;
    Index variable;
    bool is_reduced = false;
  };

  // No extent is 0, or the constant 1.
  IterationSpace(IndexContext& context, const Indices& extents, AxisSet reduced);

  IndexContext& context() const { return *context_; }
  const std::vector<Axis>& axes() const { return axes_; }
  AxisSet all() const { return axisBit(axes_.size()) - 1; }
  AxisSet reduced() const;
  AxisSet kept() const { return all() & ~reduced(); }

  Indices extents(AxisSet axes) const;
  Indices variables(AxisSet axes) const;
  // The number of points along `axes`.
  Index count(AxisSet axes) const { return product(extents(axes)); }
  // The row-major position of the present point along `axes`.
  Index position(AxisSet axes) const { return flattenCoordinates(variables(axes), extents(axes)); }
  // The coordinates that this position has among `sizes`, which hold as many points.
  Indices regroup(AxisSet axes, const Indices& sizes) const;

  // The axes along which an index varies, be it through a looked-up value.
  AxisSet axesOf(const Index& index) const;
  AxisSet axesOf(const Indices& indices) const;

 protected:
  void insertAxis(size_t position, const Index& extent, bool is_reduced);
  // A variable that stands for an index which is read from memory, is below `extent` and varies along `axes`.
  Index addLookupVariable(const Index& extent, AxisSet axes);

  std::vector<Axis> axes_;
  std::unordered_map<Index, Indices> lookup_coordinates_;  // that each looked-up value varies with

 private:
  IndexContext* context_;
};

}  // namespace tsfuser
