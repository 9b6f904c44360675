// What a Definition allocates, writes and returns.

#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "fuser/error.h"
#include "fuser/ir/layout.h"
#include "fuser/ops/primitives.h"
#include "kernel_cache/definition/state.h"

namespace tsfuser {

void Definition::State::checkWritable(size_t k) const {
  TSFUSER_SUPPORT(!arguments[k].toTensor().is_inference() || c10::InferenceMode::is_enabled(),
                  "argument {} is an inference tensor, and is written outside inference mode", k);
}

Memory Definition::argumentMemory(size_t k) {
  return {static_cast<int>(k)};
}

Memory Definition::materialize(TensorView* value, const Indices& strides) {
  Expr copy;
  copy.operands = {value};
  TensorView* output = fusion().newTensor(value->dtype(), newAxes(fusion(), value->sizes()));
  return allocate(fusion().define(output, std::move(copy)), strides);
}

Memory Definition::allocate(TensorView* output, const Indices& strides) {
  BuildRecord& record = state_->record;
  TSFUSER_ASSERT(record.device != nullptr, "a tensor is made before any device is named");
  const Indices sizes = output->sizes();
  TSFUSER_ASSERT(strides.size() == sizes.size(), "{} strides for rank {}", strides.size(), sizes.size());
  const Memory memory{static_cast<int>(state_->arguments.size() + record.allocations.size())};
  record.allocations.push_back({output, strides});
  if (std::count(sizes.begin(), sizes.end(), Index(0)) == 0) {
    std::vector<bool> is_broadcast;
    std::transform(sizes.begin(), sizes.end(), std::back_inserter(is_broadcast), [](const Index& n) { return n == 1; });
    output->setLayout(layoutOf(sizes, strides, is_broadcast));
    fusion().addOutput(output);
    record.outputs.push_back(memory);
  }
  return memory;
}

void Definition::writeArgument(size_t k, TensorView* values, IndexMap map) {
  storeInArgument(k, write(tensor(k), values, std::move(map)));
}

void Definition::storeInArgument(size_t k, TensorView* output) {
  state_->checkWritable(k);
  BuildRecord& record = state_->record;
  if (std::count(record.written.begin(), record.written.end(), k) == 0) {
    record.written.push_back(static_cast<int>(k));
  }
  const Indices sizes = output->sizes();
  if (std::count(sizes.begin(), sizes.end(), Index(0)) == 0) {
    fusion().addOutput(output);
    record.outputs.push_back(argumentMemory(k));
  }
}

void Definition::bumpVersion(size_t k, int count) {
  state_->checkWritable(k);
  state_->record.version_bumps.emplace_back(static_cast<int>(k), count);
}

void Definition::returnTensor(Memory memory) {
  state_->record.results.push_back({BuildRecord::Result::Kind::Tensor, memory.id});
}

void Definition::returnView(Memory memory, const Indices& sizes, const Indices& strides, const Index& offset,
                            bool detached) {
  state_->record.results.push_back({BuildRecord::Result::Kind::View, memory.id, sizes, strides, offset, detached});
}

void Definition::returnHost(HostValue value) {
  state_->record.results.push_back({BuildRecord::Result::Kind::Host, value.slot});
}

}  // namespace tsfuser
