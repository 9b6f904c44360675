#pragma once

#include <memory>

#include "fuser/compilation.h"
#include "fuser/segment/library_use.h"
#include "fuser/segment/nest_plan.h"

namespace tsfuser::segment {

struct Materialization {
  // One for each tensor that is stored, each after those whose results it needs.
  std::vector<std::unique_ptr<NestPlan>> nests;
  std::vector<LibraryUse> library_uses;  // in the order of the program
  // Why each buffer that a nest loads from is not computed by its readers.
  std::unordered_map<const GlobalBuffer*, std::string> reasons;
};

// Chooses the tensors that are materialized: stored by a loop nest of their own, and loaded by all that need them.
// Every other tensor is computed by each nest that needs it.
//
// It visits each tensor once, after all its consumers, when every demand on it is known. A scatter is always
// materialized, and so are the operands and results of a library step, and a reduction that does not suit the rows of a
// reader. For the rest the limits on the size of the code decide, and then the cost model.
Materialization chooseMaterialization(const Fusion& fusion, const TensorSet& contracted, Buffers& buffers,
                                      const CompileOptions& options);

}  // namespace tsfuser::segment
