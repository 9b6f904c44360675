#pragma once

// What a call of the user's program does, for `explain`: the groups that run, and the ops that PyTorch runs.

#include <map>

#include "jit_pass/op_watcher.h"
#include "jit_pass/pass_log.h"
#include "kernel_cache/program/plan_log.h"

namespace tsfuser {

struct StepRun {
  StepRecord record;
  // For a library step: the op of the program that it comes from, or that it is a gradient of.
  std::string op = {};
  SourceLine where = {};
};

// One fused call of a group, or of the backward pass of one. That has the ops and the line of its forward pass.
struct GroupRun {
  std::vector<std::string> ops;
  SourceLine where;
  std::vector<StepRun> steps;
  std::shared_ptr<const ReplayForecast::Verdict> replay;
  bool is_backward = false;
};

// One op that PyTorch ran, and that did more than make a view.
struct OpRun {
  std::string op;
  SourceLine where;  // in a backward pass, that of the op whose gradient it computes
  StepCost cost;
  const char* wait = nullptr;  // why it made the host wait for the device, if it did
  std::string node;            // the autograd node that ran it, if any
  std::string refusal;         // why that node, if it is a group's, ran unfused
};

// Hears this thread while it lives. The innermost log hears.
class CallLog : private OpWatcher {
 public:
  struct Events {
    std::vector<GroupRun> groups;
    std::vector<UnfusedOp> refused;  // the ops that fallbacks left to PyTorch
    std::vector<OpRun> ops;
  };
  // A moment of the call.
  struct Mark {
    size_t ops = 0;
    size_t refused = 0;
    uint64_t autograd_nodes = 0;
  };

  CallLog();
  ~CallLog() override;

  // Null if there is none.
  static CallLog* current();

  // Gives what was heard so far. What follows counts as another call, or as the backward pass of that one.
  Events take();

  Mark mark() const;
  // Notes that what has happened since `start` was one fused call of a group. `describe` fills in where the group and
  // its library steps come from.
  void addGroup(const Mark& start, const std::function<void(GroupRun&)>& describe);
  // The same for the backward pass of a group, which autograd is running now.
  void addBackward(const Mark& start);
  // Notes that the backward pass which autograd is running now cannot run fused.
  void refuseBackward(const std::string& reason);

  void addRefused(const std::vector<UnfusedOp>& ops);
  // Gives a line to the refused ops since `start` that have none.
  void locateRefused(const Mark& start, const SourceLine& where);

 private:
  struct RunningNode {
    std::string name;
    std::shared_ptr<const GroupRun> origin;
    std::string refusal = {};
  };

  void onOp(const Op& op) override;
  void onNodeStart(const std::string& name, uint64_t number) override;
  void onNodeEnd() override;
  // Notes the origin of the autograd nodes that were made from number `first` on.
  void addOrigin(uint64_t first, const GroupRun& origin);

  CallLog* outer_;
  PlanLog plans_;
  Events events_;
  std::vector<RunningNode> nodes_;
  // What made each autograd node, by its sequence number. For one of PyTorch's ops, only the line is filled in.
  std::map<uint64_t, std::shared_ptr<const GroupRun>> origins_;
};

}  // namespace tsfuser
