#pragma once

#include "fuser/einsum/table.h"
#include "kernel_cache/definition/build_record.h"

namespace tsfuser {

// Reads the tables among the arguments of one build, and records those that its kernels depend on.
class ArgumentTables : public TableSource {
 public:
  ArgumentTables(c10::ArrayRef<c10::IValue> arguments, BuildRecord& record) : arguments_(arguments), record_(record) {}

  std::optional<std::vector<TableEntry>> read(const TensorView& input, const std::vector<int64_t>& sizes,
                                              const std::vector<int64_t>& strides, int64_t offset) override;
  void dependOn(const TensorView& input) override;

 private:
  int argumentOf(const TensorView& input) const;

  c10::ArrayRef<c10::IValue> arguments_;
  BuildRecord& record_;
  // By argument, the memory that was read. The caller may write to the tensor during a build in the background.
  std::map<int, at::Tensor> snapshots_;
};

}  // namespace tsfuser
