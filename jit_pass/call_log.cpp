#include "jit_pass/call_log.h"

#include <ATen/SequenceNumber.h>

#include <algorithm>

#include "fuser/ir/library_call.h"

namespace tsfuser {
namespace {

thread_local CallLog* innermost = nullptr;

// Gives a step of a backward pass the op and the line of the step of `forward` that it is a gradient of.
void locateGradient(StepRun& step, const GroupRun& forward) {
  const LibraryFunction* own = step.record.function.get();
  if (own == nullptr) {
    return;
  }
  const auto source = std::find_if(forward.steps.begin(), forward.steps.end(), [&](const StepRun& other) {
    const std::shared_ptr<const LibraryFunction>& function = other.record.function;
    return function != nullptr && (function.get() == own || function == own->differentiated());
  });
  if (source != forward.steps.end()) {
    step.op = source->op;
    step.where = source->where;
  }
}

}  // namespace

CallLog::CallLog() : outer_(std::exchange(innermost, this)) {}

CallLog::~CallLog() {
  innermost = outer_;
}

CallLog* CallLog::current() {
  return innermost;
}

CallLog::Events CallLog::take() {
  plans_.startCall();
  return std::exchange(events_, {});
}

CallLog::Mark CallLog::mark() const {
  return {events_.ops.size(), events_.refused.size(), at::sequence_number::peek()};
}

void CallLog::addGroup(const Mark& start, const std::function<void(GroupRun&)>& describe) {
  events_.ops.resize(start.ops);  // those since were the group's own steps
  PlanRecord plan = plans_.takeLatest();
  GroupRun& group = events_.groups.emplace_back();
  for (StepRecord& step : plan.steps) {
    group.steps.push_back({std::move(step)});
  }
  group.replay = std::move(plan.replay);
  describe(group);
  addOrigin(start.autograd_nodes, group);
}

void CallLog::addBackward(const Mark& start) {
  addGroup(start, [this](GroupRun& group) {
    group.is_backward = true;
    if (const GroupRun* forward = nodes_.empty() ? nullptr : nodes_.back().origin.get()) {
      group.ops = forward->ops;
      group.where = forward->where;
      for (StepRun& step : group.steps) {
        locateGradient(step, *forward);
      }
    }
  });
}

void CallLog::refuseBackward(const std::string& reason) {
  if (!nodes_.empty()) {
    nodes_.back().refusal = reason;
  }
}

void CallLog::addRefused(const std::vector<UnfusedOp>& ops) {
  events_.refused.insert(events_.refused.end(), ops.begin(), ops.end());
}

void CallLog::locateRefused(const Mark& start, const SourceLine& where) {
  for (size_t k = start.refused; k < events_.refused.size(); ++k) {
    if (events_.refused[k].where.file.empty()) {
      events_.refused[k].where = where;
    }
  }
}

void CallLog::onOp(const Op& op) {
  const RunningNode node = nodes_.empty() ? RunningNode() : nodes_.back();
  GroupRun origin;
  origin.where = node.origin != nullptr ? node.origin->where : runningSourceLine();
  addOrigin(op.first_autograd_node, origin);
  if (!op.is_view) {
    events_.ops.push_back({op.name, origin.where, op.cost, op.wait, node.name, node.refusal});
  }
}

void CallLog::onNodeStart(const std::string& name, uint64_t number) {
  const auto origin = origins_.find(number);
  nodes_.push_back({name, origin != origins_.end() ? origin->second : nullptr});
}

void CallLog::onNodeEnd() {
  nodes_.pop_back();
}

void CallLog::addOrigin(uint64_t first, const GroupRun& origin) {
  std::shared_ptr<const GroupRun> shared;
  for (uint64_t number = first; number < at::sequence_number::peek(); ++number) {
    shared = shared != nullptr ? shared : std::make_shared<GroupRun>(origin);
    origins_[number] = shared;
  }
}

}  // namespace tsfuser
