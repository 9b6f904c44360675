#pragma once

#include <atomic>
#include <string>

#include "kernel_cache/program/host_program.h"

namespace tsfuser {

class AtenFunction;
class CountingSort;
class RowKernel;
class TableCheck;

// What one build leaves: compiled kernels, and all that is needed to launch them at any sizes that meet its guards. It
// holds no IR. Each `Slot` is a slot of its tape.
struct Variant {
  using Slot = int;
  using Slots = std::vector<Slot>;

  // A kernel parameter that is known only at a call. Each call fills a table with one 8-byte word for each input of the
  // Fusion, then for each output, then for each scratch buffer, and a last one for the tickets. A Patch copies one word
  // of that table to one parameter.
  struct Patch {
    int parameter = 0;
    int word = 0;
  };
  struct IntegerParameter {
    int parameter = 0;
    Slot value = 0;
    bool is_divisor = false;
  };
  struct Kernel {
    std::shared_ptr<const CompiledKernel> code;
    std::string name;
    std::string source;
    std::string scheduler;
    std::string reason;
    int64_t vector_width = 1;
    int parameter_count = 0;
    std::vector<Patch> patches;
    std::vector<IntegerParameter> integers;
    std::optional<Slot> tickets;
    std::array<Slot, 3> grid{}, block{}, cluster{};
    Slot shared_bytes = 0;
    bool starts_early = false;
    Slot bytes_moved = 0;
  };
  // A tensor of a library step, in the memory that one word of the table points to.
  struct LibraryTensor {
    int word = -1;  // -1 for a result that nothing needs
    c10::ScalarType dtype = c10::kFloat;
    Slots sizes;
    Slots strides;
    Slot offset = 0;
  };
  struct LibraryStep {
    std::shared_ptr<const LibraryFunction> function;
    std::vector<LibraryTensor> operands;
    std::vector<LibraryTensor> results;
    // What may do the step in the library's place. See builtin_steps.h.
    std::shared_ptr<const CompiledKernel> product_kernel = nullptr;
    std::shared_ptr<const CountingSort> counting_sort = nullptr;
    std::shared_ptr<const RowKernel> row_kernel = nullptr;  // see row_steps.h
  };
  struct Step {
    bool is_kernel = true;
    size_t number = 0;                   // among the kernels, or among the library steps
    std::vector<int> first_use_of = {};  // the scratch buffers to allocate before it
    std::vector<int> last_use_of = {};   // and those to release after it
  };
  struct Input {
    InputSource source;
    HostProgram::Reference value;  // of a Scalar
    bool is_written = false;
  };
  struct Allocation {
    c10::ScalarType dtype = c10::kFloat;
    Slots sizes;
    Slots strides;
    bool is_library_result = false;  // whether a library step allocates it
  };
  struct Result {
    BuildRecord::Result::Kind kind = BuildRecord::Result::Kind::Tensor;
    int memory = 0;
    bool is_last_use = false;  // whether the allocation may be moved into this result
    HostProgram::Reference value;
    Slots sizes;
    Slots strides;
    Slot offset = 0;
    bool detached = false;
  };

  // Why calls that meet the guards are refused, if they are. Only the guards are then filled in.
  std::optional<std::string> refusal;
  bool refuses_a_part = false;  // see lastRefusalIsOfAPart

  Tape tape;
  std::vector<std::pair<IntegerSource, Slot>> argument_integers;
  std::vector<int> deciding_integers;  // the int arguments that the tape uses
  HostProgram host;
  std::shared_ptr<TableCheck> table_check;  // null unless the kernels hold tables

  Device* device = nullptr;
  std::vector<Input> inputs;
  std::vector<Memory> outputs;
  std::vector<Allocation> allocations;
  Slots scratch_bytes;
  std::vector<Kernel> kernels;
  std::vector<LibraryStep> library_steps;
  std::vector<const AtenFunction*> functions_with_state;  // among those of the library steps
  std::vector<Step> steps;                                // both kinds, in the order to run them
  std::vector<int> written;
  std::vector<int> tensor_arguments;  // those that the kernels may touch
  std::vector<std::pair<int, int>> version_bumps;
  int64_t random_draws = 0;
  std::vector<Result> results;
  std::function<void(const Launched&)> observer;
  Slots observed;
  std::function<void(c10::ArrayRef<c10::IValue>)> result_observer;
  bool dumps_launches = false;
  bool dumps_bandwidth = false;
  // The graphs that were captured of its plans since one of them last paid for itself by its replays.
  mutable std::atomic<int> unpaid_captures{0};

  int firstOutputWord() const { return static_cast<int>(inputs.size()); }
  int firstScratchWord() const { return firstOutputWord() + static_cast<int>(outputs.size()); }
  int ticketsWord() const { return firstScratchWord() + static_cast<int>(scratch_bytes.size()); }
};

// Compiles the record's Fusion, and then its kernels side by side.
std::shared_ptr<const Variant> compileVariant(BuildRecord& record, size_t argument_count);
// A variant that refuses the calls that meet the guards which `record` has recorded so far.
std::shared_ptr<const Variant> refusingVariant(const BuildRecord& record, std::string reason, bool refuses_a_part);

}  // namespace tsfuser
