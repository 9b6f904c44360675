#include "fuser/index/index_map.h"

#include <algorithm>

#include "fuser/error.h"

namespace tsfuser {

IndexMap::IndexMap(IndexContext& context, const Indices& sizes, const std::function<Mapped(const Indices&)>& function,
                   const Indices& lookup_extents) {
  for (const Indices* extents : {&sizes, &lookup_extents}) {
    for (const Index& extent : *extents) {
      parameters_.push_back(context.variable(extent));
    }
  }
  result_ = function(parameters_);
}

Mapped IndexMap::operator()(const Indices& arguments) const {
  TSFUSER_ASSERT(arguments.size() == parameters_.size(), "a map of {} coordinates was given {}", parameters_.size(),
                 arguments.size());
  const auto bind = [&](const Index& leaf) {
    const auto found = std::find(parameters_.begin(), parameters_.end(), leaf);
    return found == parameters_.end() ? leaf : arguments[found - parameters_.begin()];
  };
  Mapped mapped{{}, substitute(result_.predicate, bind)};
  for (const Index& coordinate : result_.coordinates) {
    mapped.coordinates.push_back(substitute(coordinate, bind));
  }
  return mapped;
}

}  // namespace tsfuser
