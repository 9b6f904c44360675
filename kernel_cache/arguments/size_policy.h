#pragma once

#include <map>
#include <optional>
#include <vector>

#include "kernel_cache/arguments/integer_source.h"

namespace tsfuser {

// Decides which sizes a build takes as constants and which as symbols, from the builds that came before it.
//
// Sizes that have been equal at every build are one class, and share a constant or a symbol. A class is symbolic once
// it has changed, and from the start if it holds only outermost extents, since those count samples, atoms or edges.
class SizePolicy {
 public:
  struct SizeClass {
    int number = 0;
    bool is_symbolic = false;
    bool is_guess = false;  // whether it is symbolic only because it is expected to change
  };

  explicit SizePolicy(bool all_symbolic) : all_symbolic_(all_symbolic) {}

  // Takes note of the arguments of the next build, and sorts their sizes into classes.
  void observe(c10::ArrayRef<c10::IValue> arguments);

  // For a size, or an int that equals one, at the latest arguments. 0 and 1 are in no class.
  std::optional<SizeClass> classOf(const IntegerSource& source) const;

 private:
  // The sizes and ints above 1 at one build.
  using Observation = std::map<IntegerSource, int64_t>;

  bool everDiffered(const IntegerSource& a, const IntegerSource& b) const;

  bool all_symbolic_;
  // Observations are compared only between arguments of the same ranks.
  std::map<std::vector<int64_t>, std::vector<Observation>> histories_;
  const std::vector<Observation>* history_ = nullptr;
  std::map<IntegerSource, SizeClass> classes_;
};

}  // namespace tsfuser
