#pragma once

#include <map>

#include "kernel_cache/program.h"

namespace tsfuser {

// Tells whether the tables that a variant's kernels hold are still those among the arguments. A write through `.data`
// leaves no trace on the host, so one kernel compares the values, and the host waits for it.
class TableCheck {
 public:
  // `tables` has a copy of each, by the number of its argument.
  TableCheck(std::map<int, at::Tensor> tables, Device& device);

  // The arguments whose values differ. Inside the caller's own capture nothing can wait: it then gives none, and a
  // difference is an error on the device when the graph runs.
  std::vector<int> findChanged(c10::ArrayRef<c10::IValue> arguments);

 private:
  std::map<int, at::Tensor> tables_;
  Device& device_;
  Program comparison_;
};

}  // namespace tsfuser
