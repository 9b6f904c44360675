#pragma once

#include "fuser/schedule/accesses.h"
#include "fuser/schedule/passes.h"
#include "fuser/schedule/row_limits.h"

namespace tsfuser::schedule {

// What the rules for a kernel with reductions need to know about its graph and the device.
struct ReductionProblem : RowShape {
  ReductionProblem(const KernelGraph& kernel, const DeviceProperties& properties);

  int64_t blockLimit(int64_t threads) const { return std::min(threads, device.max_threads_per_block); }
  int64_t machineThreads() const { return device.multiprocessors * device.max_threads_per_multiprocessor; }
  int64_t clusterLimit() const;
  int64_t elementLimit(int64_t elements) const { return std::min(elements, most_elements); }
  // For how many rows at once a thread has room for the totals. It is a power of two.
  int64_t rowLimit() const;
  int64_t longestHeld() const { return longestHeldRow(*this, has_columns, device); }
  // The length of a row, or that of its class if it changes. All lengths above `longest` are one class.
  int64_t classOfRow(int64_t longest) const;

  // Roughly the registers of a thread that holds `elements` of a row.
  int64_t registersFor(Persistence persistence, int64_t elements) const;
  // Of the ways to hold a row, the one that takes the fewest registers.
  Persistence leanestPersistence() const;

  // In a kernel with column stores, the elements of a row that a thread takes, and the threads for a whole row.
  int64_t columnElements() const;
  int64_t threadsForColumns(int64_t row_length) const;

  const KernelGraph& graph;
  const DeviceProperties& device;
  std::vector<Access> accesses;
  AxisOrder kept;
  AxisOrder reduced;
  bool has_rows_along_memory = false;  // in the dominant access
  bool has_columns = false;            // whether it has column stores
  bool revisits = false;               // whether a reduced value is used along the row
  bool stores_rows = false;            // whether it stores at each point of a row
  int64_t loaded_bytes = 0;            // for each point
  int64_t accumulator_bytes = 0;       // for each row
  int64_t column_bytes = 0;            // of running sums, for each element of a row
  int64_t held_value_bytes = 0;        // for each element of a row, under Persistence::Values
  int64_t held_load_bytes = 0;         // and under Persistence::Loads
};

}  // namespace tsfuser::schedule
