#pragma once

// The comments that end a group's text, and tell which line of the user's program each of its nodes comes from.

#include <string>
#include <string_view>

namespace torch::jit {
struct Graph;
}

namespace tsfuser {

std::string writeSourceComments(torch::jit::Graph& graph);

// Gives the nodes of `graph` the lines that the comments at the end of `text` name. What a program computes does not
// depend on them, so one that does not fit is passed over.
void readSourceComments(std::string_view text, torch::jit::Graph& graph);

std::string_view withoutSourceComments(std::string_view text);

}  // namespace tsfuser
