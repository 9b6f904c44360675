#pragma once

#include <ATen/core/Tensor.h>

#include "fuser/ir/library_call.h"

namespace tsfuser {

// The function of a library step that is an ATen op. It queues its work on the current stream. It never waits while
// that is being captured.
class AtenFunction : public LibraryFunction {
 public:
  using LibraryFunction::LibraryFunction;

  // Gives new tensors. Any number of threads may call it at once.
  virtual std::vector<at::Tensor> run(c10::ArrayRef<at::Tensor> operands) const = 0;

  // A function has state if the work that it queues relies on something that may go away. A capture of that work is
  // replayed only while `state` is what it was.
  virtual bool hasState() const { return false; }
  virtual uint64_t state() const { return 0; }
};

// `function` is an AtenFunction, an IndexSort, a Scan or a MatrixProduct. Autocast does not see the last two.
std::vector<at::Tensor> runLibraryFunction(const LibraryFunction& function, c10::ArrayRef<at::Tensor> operands);

}  // namespace tsfuser
