#pragma once

#include <string_view>

#include "fuser/compilation.h"
#include "fuser/ir/fusion.h"

namespace tsfuser::archive {

// Lets what compileFusion made of one Fusion serve an equal Fusion in another process. It is made before `fusion` is
// compiled, and the texts mean something only to the very same build of the compiler.
class CompilationArchive {
 public:
  CompilationArchive(const Fusion& fusion, const CompileOptions& options);

  // All that the compiler reads of the Fusion and the options. Of a symbol's hint it has only the magnitude, as any
  // choice that is made on a hint is right for other values too. Under deterministic algorithms it has the hint itself,
  // so that a result's bits do not depend on what other processes have compiled.
  const std::string& key() const { return key_; }

  // `compilation`, which is that of the Fusion, and the guards that it has recorded.
  std::string write(const Compilation& compilation) const;
  // What `write` was given under the same key, unless the inputs at hand fail its guards. Records those guards.
  std::optional<Compilation> read(std::string_view text) const;

 private:
  IndexContext& context_;
  size_t earlier_guards_;
  std::string key_;
  // The texts name these two by their positions.
  Indices symbols_;
  std::vector<std::shared_ptr<const LibraryFunction>> functions_;
};

}  // namespace tsfuser::archive
