#pragma once

#include "fuser/index/index_context.h"

namespace tsfuser {

// Where a map sends one point. Where `predicate` is 0 it sends it nowhere, and `coordinates` may be anything.
struct Mapped {
  Indices coordinates;
  Index predicate = 1;
};

// A function from the coordinates of one tensor to those of another. Every op that only moves data is one of these.
// It may also take looked-up values: the elements of index tensors at the same point.
class IndexMap {
 public:
  IndexMap() = default;
  // Calls `function` once, with a variable for each of `sizes` and then one for each of `lookup_extents`.
  IndexMap(IndexContext& context, const Indices& sizes, const std::function<Mapped(const Indices&)>& function,
           const Indices& lookup_extents = {});
  // `parameters` are the variables that `result` is written in; a constant stands for one that it does not use.
  IndexMap(Indices parameters, Mapped result) : parameters_(std::move(parameters)), result_(std::move(result)) {}

  // `arguments` are the coordinates, followed by the looked-up values.
  Mapped operator()(const Indices& arguments) const;

  const Indices& parameters() const { return parameters_; }
  const Mapped& result() const { return result_; }

 private:
  Indices parameters_;
  Mapped result_;
};

}  // namespace tsfuser
