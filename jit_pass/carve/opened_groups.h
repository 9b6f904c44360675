#pragma once

#include <unordered_map>
#include <vector>

#include "jit_pass/saved/program_text.h"

namespace torch::jit {
struct Value;
}

namespace tsfuser {

// A group node with its program read back, so that an analysis of the carved graph can look inside it.
struct OpenedGroup {
  GroupProgram program;
  // For each output of the program, the value of the outer graph that holds just that tensor; null if none does.
  std::vector<const torch::jit::Value*> results;
};

using OpenedGroups = std::unordered_map<const torch::jit::Node*, OpenedGroup>;

OpenedGroups openGroups(torch::jit::Graph& graph);

}  // namespace tsfuser
