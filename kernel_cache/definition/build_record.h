#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "kernel_cache/arguments/integer_source.h"
#include "kernel_cache/definition.h"
#include "kernel_cache/definition/program_options.h"
#include "kernel_cache/device.h"
#include "kernel_cache/disk/stored_compilations.h"

namespace tsfuser {

// Indices are compared by their difference, which must not overflow. So an int this far from 0, such as the open end of
// a slice, is always a constant, whose arithmetic is checked; and a symbol for an int is required to stay nearer.
constexpr int64_t kHugeInteger = int64_t{1} << 61;

constexpr bool isHugeInteger(int64_t value) {
  return value >= kHugeInteger || value <= -kHugeInteger;
}

// How one HostValue is worked out.
struct HostStep {
  enum class Kind : uint8_t { Argument, Constant, Integer, Call };
  Kind kind = Kind::Constant;
  int argument = 0;
  Index integer;
  HostFunction function;
  std::vector<HostValue> operands;
  c10::IValue value;  // at the build
  bool is_pinned = false;
};

// What fills the 8-byte slot of one input of the Fusion.
struct InputSource {
  enum class Kind : uint8_t { Tensor, Scalar, Bits, Seed, SeedAddress, Offset, OffsetAddress };
  Kind kind = Kind::Tensor;
  int number = 0;  // the argument; for a Scalar, the host slot
  DataType dtype = DataType::Int64;
};

// What a call has made, once its kernels are queued.
struct Launched {
  c10::ArrayRef<c10::IValue> arguments;
  c10::ArrayRef<at::Tensor> allocations;
  c10::ArrayRef<uint64_t> inputs;   // the slot of each input of the Fusion
  c10::ArrayRef<int64_t> integers;  // the values of BuildRecord::observed
};

// All that one build has recorded through its Definition, and from which a Variant is compiled. Memory ids count the
// arguments first, and then the allocations.
struct BuildRecord {
  // An integer among the arguments, and what the build took it for. Where `value` is a symbol that is met here for the
  // first time, each call gives the symbol its value. Otherwise a call fits the build only if the two are equal.
  struct ArgumentInteger {
    IntegerSource source;
    Index value;
  };
  struct Allocation {
    TensorView* tensor = nullptr;
    Indices strides;
  };
  struct Result {
    enum class Kind : uint8_t { Tensor, View, Host };
    Kind kind = Kind::Tensor;
    int number = 0;  // the memory id or the host slot
    Indices sizes = {};
    Indices strides = {};
    Index offset = 0;
    bool detached = false;
  };

  ProgramOptions options;
  Fusion fusion;
  std::optional<c10::Device> torch_device;
  Device* device = nullptr;

  std::vector<ArgumentInteger> argument_integers;
  std::deque<HostStep> host;  // a deque, as `peek` and `pin` hand out references into it
  bool host_call_threw = false;

  // These three hold numbers of arguments. One that has changed as the table of an earlier build is no candidate.
  std::set<int> changed_tables;
  std::set<int> table_candidates;
  std::map<int, at::Tensor> tables;  // copies of those whose values the kernels hold

  std::vector<InputSource> inputs;  // one for each input of the Fusion
  std::vector<Memory> outputs;      // one for each output of the Fusion
  std::vector<Allocation> allocations;
  std::vector<int> written;                        // arguments
  std::vector<std::pair<int, int>> version_bumps;  // an argument and a count
  int64_t random_draws = 0;
  std::vector<Result> results;

  std::function<Compilation(Fusion&, const CompileOptions&)> compile = compileOrRecall;
  // Called at each call, after the launches and before any view is taken.
  std::function<void(const Launched&)> observer;
  Indices observed;
  // Called at each call, with its results.
  std::function<void(c10::ArrayRef<c10::IValue>)> result_observer;
};

// Philox's offset moves by this much for each random op.
constexpr int64_t kOffsetPerDraw = 4;

}  // namespace tsfuser
