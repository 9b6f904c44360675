#pragma once

#include "kernel_cache/definition.h"
#include "kernel_cache/definition/program_options.h"

namespace tsfuser {

enum class Outcome : uint8_t {
  Done,
  Refused,  // the build threw for these arguments, or compiling failed; nothing has changed
  Overlap,  // an argument that is written may overlap another, or itself; nothing has changed
  Unbuilt,  // only from runIfBuilt: no variant takes these arguments yet; nothing has changed
};

struct Plan;

using BuildFunction = std::function<void(Definition&)>;

// A computation over tensors, compiled for each kind of arguments that it meets. Any number of threads may run it.
class Program {
 public:
  using Options = ProgramOptions;

  Program(BuildFunction build, Options options);
  virtual ~Program();

  // `arguments` hold no lists of tensors. On Outcome::Done the results are appended to `results`.
  Outcome run(c10::ArrayRef<c10::IValue> arguments, c10::SmallVectorImpl<c10::IValue>& results,
              std::shared_ptr<const Plan>* used = nullptr);

  // The same, but it builds nothing.
  Outcome runIfBuilt(c10::ArrayRef<c10::IValue> arguments, c10::SmallVectorImpl<c10::IValue>& results);
  // Has another thread build a variant for such calls, sooner or later. That may read the values of the arguments at
  // `tables`, and of no other device tensor. False if this call should build it itself, as one that is being captured.
  bool buildInBackground(c10::ArrayRef<c10::IValue> arguments, const std::vector<int>& tables);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Why this thread's latest refused call was refused.
const std::string& lastRefusal();
// Whether parts of the program might take that call. That is not so for a call on which eager raises an error, or for
// which the compiler fails.
bool lastRefusalIsOfAPart();

}  // namespace tsfuser
