#pragma once

// The lines of the user's program that nodes come from.

#include <cstdint>
#include <string>

namespace torch::jit {
struct Node;
struct SourceRange;
}  // namespace torch::jit

namespace tsfuser {

struct SourceLine {
  std::string file;  // empty if unknown
  int64_t line = 0;
  std::string text = {};  // without its indentation; a trace does not record it
};

// The innermost line of the user's own code that led to `node`. For a module that was loaded, it is a line of the
// source that the module was made from, unless the file has lost that record.
SourceLine sourceLineOf(const torch::jit::Node* node);
// The same for the node that TorchScript's interpreter is running on this thread.
SourceLine runningSourceLine();

// Gives a node that line, both in sourceLineOf and in TorchScript's tracebacks. The file must be known.
torch::jit::SourceRange rangeOf(const SourceLine& where);

}  // namespace tsfuser
