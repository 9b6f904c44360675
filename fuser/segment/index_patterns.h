#pragma once

// What addresses and conditions tell about the axes of a loop nest.

#include <map>
#include <optional>

#include "fuser/kernel_graph/iteration_space.h"

namespace tsfuser::segment {

// Whether `part` divides a coordinate by a size, for the quotient or the remainder.
bool takesDigit(const Index& part);

struct AxisSplit {
  size_t axis;
  Index outer;
  Index inner;
};

// A split that removes a division from one of `indices`. A reshape takes the digits of an axis apart, and after the
// split each digit is an axis. That makes group_norm an ordinary normalisation.
std::optional<AxisSplit> findSplit(const IterationSpace& space, const Indices& indices);

// For each kept axis, the coordinates at which a condition changes: where the parts of a cat meet, or padding ends.
using Borders = std::map<size_t, Indices>;
void addBorders(const IterationSpace& space, const Index& condition, Borders& borders);

// The share of the points at which `predicate` holds, as far as it bounds kept axes, for the inputs at hand.
double shareOfPoints(const IterationSpace& space, const Index& predicate);

}  // namespace tsfuser::segment
