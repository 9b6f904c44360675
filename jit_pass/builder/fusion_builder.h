#pragma once

#include <unordered_map>

#include "jit_pass/builder/op_instance.h"
#include "jit_pass/builder/symbolic_value.h"

namespace tsfuser {

// Fills in a Definition from ops, which a front end hands over in the order in which eager would run them. Its
// functions throw wherever eager would raise, and throw Unsupported for sound arguments that do not fuse.
class FusionBuilder {
 public:
  explicit FusionBuilder(Definition& definition);

  // A value for each of the definition's arguments.
  const SymbolicValues& arguments() const { return arguments_; }
  // Gives the op's results.
  SymbolicValues apply(const OpInstance& op, SymbolicValues arguments);
  // Stores what the ops wrote to arguments, and makes `results` the results of a call. No op may follow.
  void finish(const SymbolicValues& results);

 private:
  SymbolicValue makeArgument(size_t k);
  bool movesHostTensor(const OpInstance& op, const SymbolicValues& arguments);
  void storeWrites(const Operand& argument);
  void addResult(const SymbolicValue& value);
  Memory memoryOf(const Operand& tensor);

  Definition& definition_;
  FusionGuard scope_;
  std::optional<c10::Device> device_;
  SymbolicValues arguments_;
  std::unordered_map<const Storage*, Memory> memories_;
};

}  // namespace tsfuser
