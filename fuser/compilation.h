#pragma once

// What the compiler is given and what it gives back. Every stage may include this; compile.h has the entry points.

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fuser/device_properties.h"
#include "fuser/index/index.h"
#include "fuser/ir/data_type.h"
#include "fuser/ir/iter_domain.h"
#include "fuser/ir/library_call.h"

namespace tsfuser {

// One parameter of a kernel. Each fits an 8-byte slot.
struct Parameter {
  enum class Kind : uint8_t {
    Input,    // the address of Fusion input `number`, or its value if its memory type is Parameter
    Output,   // the address of Fusion output `number`
    Scratch,  // the address of scratch buffer `number`
    Tickets,  // the address of `value` int32 counters that are zero, and are left so
    Integer,  // `value`
    Divisor,  // packDivisor(`value`)
  };
  Kind kind = Kind::Integer;
  int number = 0;
  Index value;
};

// What a kernel needs to divide a non-negative 32-bit integer by `divisor` with a multiply and a shift.
uint64_t packDivisor(int64_t divisor);

// Every Index here is a host expression.
struct KernelSource {
  std::string name;
  std::string source;
  std::string scheduler;
  int64_t vector_width = 1;
  std::vector<Parameter> parameters;
  std::array<Index, 3> grid{1, 1, 1};  // if any is 0, there is nothing to launch
  std::array<Index, 3> block{1, 1, 1};
  std::array<Index, 3> cluster{1, 1, 1};
  Index shared_bytes;
  bool starts_early = false;  // whether it waits by itself for the kernels ahead of it
  Index bytes_moved;
  std::string reason;  // why this work is not part of an earlier kernel
};

// A tensor that a library step reads or makes. Its strides and its offset count elements.
struct LibraryTensor {
  std::optional<Parameter> buffer;  // an input, an output or scratch; none for a result that nothing needs
  DataType dtype = DataType::Float;
  Indices sizes;
  Indices strides;
  Index offset;
};

// The memory of each result is the library's to allocate.
struct LibraryStep {
  std::shared_ptr<const LibraryFunction> function;
  std::vector<LibraryTensor> operands;
  std::vector<LibraryTensor> results;
  size_t kernels_before = 0;  // how many of the compilation's kernels it follows
};

// The kernels that compute a Fusion's outputs, in the order to launch them. They hold for all sizes and strides that
// meet the guards of the Fusion's IndexContext. An output that is a Write has no memory of its own, and every other
// output is taken to be aligned as its layout says.
struct Compilation {
  std::vector<KernelSource> kernels;
  std::vector<LibraryStep> library_steps;  // in order, between the kernels
  Indices scratch_bytes;                   // each needed from the first step that names it to the last
};

struct CompileOptions {
  DeviceProperties device;
  bool contract = true;            // whether a product that is only added to may become a fused multiply-add
  bool deterministic = false;      // whether a scatter of floats must give the same bits on every run
  bool dump_ir = false;            // print each scheduled Fusion
  bool dump_kernel_graph = false;  // print each kernel's graph before it is scheduled
};

// Launch dimensions that the caller gives. The others are inferred from the axes that are bound to them.
using LaunchDimensions = std::map<ParallelType, Index>;

}  // namespace tsfuser
