#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernel_cache/launch_log.h"

namespace torch::jit {
struct Graph;
struct Node;
}  // namespace torch::jit

namespace tsfuser {

struct SourceLine {
  std::string file;  // empty if unknown
  int64_t line = 0;
};

// The innermost line of the user's own code that led to `node`.
SourceLine sourceLineOf(const torch::jit::Node* node);

// Whether `node` is an op over tensors, and not control flow, plumbing or arithmetic on sizes.
bool isTensorOp(const torch::jit::Node* node);

struct UnfusedOp {
  std::string op;
  SourceLine where;
  std::string reason;
};

// One fused call of a group, or one op that a group's fallback left to PyTorch.
struct GroupRun {
  std::vector<std::string> ops;
  SourceLine where;
  std::vector<LaunchRecord> kernels;
  std::optional<std::string> refusal;  // why it ran unfused, if it did
};

// Collects what the pass leaves out and what groups do, on this thread and while it lives. The innermost log hears.
class PassLog {
 public:
  PassLog();
  ~PassLog();
  PassLog(const PassLog&) = delete;
  PassLog& operator=(const PassLog&) = delete;

  // Null if there is none.
  static PassLog* current();

  // Does nothing unless `node` is a tensor op.
  void leaveOut(const torch::jit::Node* node, std::string reason);
  void leaveOutAll(torch::jit::Graph& graph, const std::string& reason);
  // Adds the tensor ops of a graph that has run, but of which nothing was heard: the pass never saw them.
  void addUnheard(torch::jit::Graph& executed);

  std::vector<UnfusedOp> unfused;
  std::vector<GroupRun> runs;

 private:
  PassLog* outer_;
};

constexpr const char* kNoFusedForm = "tsfuser has no fused form of this op with these arguments";
constexpr const char* kSwitchedOff = "tsfuser is switched off";

}  // namespace tsfuser
