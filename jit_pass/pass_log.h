#pragma once

#include <string>
#include <vector>

#include "jit_pass/script/source_line.h"

namespace torch::jit {
struct Graph;
struct Node;
}  // namespace torch::jit

namespace tsfuser {

// Whether `node` is an op over tensors, and not control flow, plumbing or arithmetic on sizes.
bool isTensorOp(const torch::jit::Node* node);

struct UnfusedOp {
  std::string op;
  SourceLine where;
  std::string reason;
};

// Collects what the pass leaves out, on this thread and while it lives. The innermost log hears.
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

 private:
  PassLog* outer_;
};

constexpr const char* kNoFusedForm = "tsfuser has no fused form of this op with these arguments";
constexpr const char* kSwitchedOff = "tsfuser is switched off";

}  // namespace tsfuser
