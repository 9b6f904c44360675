#pragma once

// What the files that implement Definition share.

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "fuser/einsum/einsum.h"
#include "kernel_cache/arguments/size_policy.h"
#include "kernel_cache/definition/argument_tables.h"
#include "kernel_cache/definition/build_record.h"

namespace tsfuser {

struct Definition::State {
  State(c10::ArrayRef<c10::IValue> values, const SizePolicy& sizes, BuildRecord& into)
      : given(values),
        arguments(values),
        policy(sizes),
        record(into),
        tensors(values.size()),
        host_arguments(values.size()) {}

  Device* deviceOf(c10::Device place) const;
  // A size or an int argument as a constant or a symbol, whichever the policy chose. Every call must then agree with
  // it.
  Index bind(const IntegerSource& source);
  HostValue addHostStep(HostStep step);
  TensorView* addParameter(const InputSource& source);
  void checkWritable(size_t k) const;

  c10::ArrayRef<c10::IValue> given;
  // What the build is shown: `given`, or `stand_ins` where the emulator keeps device tensors unreadable.
  c10::ArrayRef<c10::IValue> arguments;
  std::vector<c10::IValue> stand_ins;
  const SizePolicy& policy;
  BuildRecord& record;
  bool cpu_scalars_are_on_host = true;

  Tensors tensors;
  std::vector<HostValue> host_arguments;
  std::map<IntegerSource, Index> bound;
  std::map<int, Index> class_symbols;
  std::unordered_set<Index> guessed_symbols;  // see SizeClass::is_guess
  std::unordered_map<Index, HostValue> host_integers;
  std::map<std::pair<int, DataType>, TensorView*> scalars;
  ArgumentTables tables{given, record};
  Contractions contractions{tables};
  TensorView* random_key = nullptr;
  TensorView* random_offset = nullptr;
};

inline bool isDefinedTensor(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined();
}

}  // namespace tsfuser
