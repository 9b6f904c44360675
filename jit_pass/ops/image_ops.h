#pragma once

// What the rows of ops on images share. Such an op is generated code where fuser/cost/windows.h prefers that, and
// otherwise a library step.

#include "jit_pass/ops/library_call.h"

namespace tsfuser {

// The element of a list argument for one of the `axes` spatial axes. A list of one serves every axis.
int64_t perAxis(const Call& call, const char* name, size_t axis, size_t axes);

// Whether all the tensors among the arguments are on the device and hold elements, and the first holds floats.
bool hasFloatImages(const Call& call);

// What eager gives for zeros in place of the op's tensors. The choice of a result's layout is spread over PyTorch's
// back ends, so a generated op asks for it as a library step does. This raises wherever eager does at the sizes at
// hand. An `output_size` is not pinned, and the other arguments are.
class EagerResults {
 public:
  explicit EagerResults(Call& call);

  c10::ScalarType dtype() const { return examples_[0].scalar_type(); }
  int64_t size(int64_t axis) const { return examples_[0].size(axis); }
  // Gives `value` as the op's next result, with eager's dtype and order of axes.
  void give(TensorView* value) const;

 private:
  Call* call_;
  std::vector<at::Tensor> examples_;
};

// A library step for an op that works on each member of a batch, along the first axis, and otherwise only at constant
// sizes. Once those change, it is left to PyTorch, so that a new size does not compile the whole group again.
void giveStepOverBatch(Call& call, const MakeDifferentiable& differentiable = nullptr);

// Parts of addLibraryRows.
void addConvolutionRows(OpRows& rows);
void addPoolingRows(OpRows& rows);
void addResamplingRows(OpRows& rows);

}  // namespace tsfuser
