#include "jit_pass/script/source_line.h"

#include <fmt/format.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <charconv>
#include <sstream>

namespace tsfuser {
namespace {

namespace jit = torch::jit;

bool isLibraryCode(const std::string& file) {
  return file.empty() || file == "<string>" || file.find("/torch/") != std::string::npos;
}

// The source of a traced node is Python's stack, innermost first, in lines of the form "file(line): function". Its
// range is all of that source.
std::optional<SourceLine> tracedLineOf(const jit::SourceRange& range) {
  if (range.size() != range.source()->size()) {
    return std::nullopt;
  }
  std::optional<SourceLine> innermost;
  std::istringstream frames(range.source()->text_str().str());
  for (std::string frame; std::getline(frames, frame);) {
    const size_t close = frame.rfind("): ");
    const size_t open = frame.rfind('(', close);
    SourceLine where{frame.substr(0, open)};
    if (close == std::string::npos || open == std::string::npos ||
        std::from_chars(&frame[open + 1], &frame[close], where.line).ptr != &frame[close]) {
      break;
    }
    if (!isLibraryCode(where.file)) {
      return where;
    }
    innermost = innermost.value_or(where);
  }
  return innermost;
}

std::string trimmed(const std::string& text) {
  constexpr const char* kSpaces = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpaces);
  return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(kSpaces) + 1 - first);
}

SourceLine lineOf(const jit::SourceRange& given) {
  const jit::SourceRange range = given.findSourceRangeThatGenerated().value_or(given);
  if (range.source() == nullptr) {
    return {};
  }
  if (std::optional<SourceLine> traced = tracedLineOf(range)) {
    return *std::move(traced);
  }
  const auto place = range.file_line_col();
  if (!place) {
    return {};
  }
  const jit::Source& source = *range.source();
  return {std::get<0>(*place), static_cast<int64_t>(std::get<1>(*place)),
          trimmed(source.get_line(source.lineno_for_offset(range.start())).str())};
}

// `calls` goes from the outermost call to the op itself, whose line serves if none is the user's.
SourceLine innermostUserLine(const std::vector<jit::SourceRange>& calls) {
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    if (SourceLine where = lineOf(*call); !isLibraryCode(where.file)) {
      return where;
    }
  }
  return calls.empty() ? SourceLine{} : lineOf(calls.back());
}

}  // namespace

SourceLine sourceLineOf(const jit::Node* node) {
  std::vector<jit::SourceRange> calls;
  if (const std::optional<jit::InlinedCallStackPtr> stack = node->callstack()) {
    for (const jit::InlinedCallStackEntry& call : (*stack)->vec()) {
      calls.push_back(std::get<1>(call));
    }
  }
  calls.push_back(node->sourceRange());
  return innermostUserLine(calls);
}

SourceLine runningSourceLine() {
  const std::vector<jit::StackEntry> stack = jit::currentCallstack();  // innermost first
  std::vector<jit::SourceRange> calls;
  std::transform(stack.rbegin(), stack.rend(), std::back_inserter(calls), std::mem_fn(&jit::StackEntry::range));
  return innermostUserLine(calls);
}

jit::SourceRange rangeOf(const SourceLine& where) {
  const bool is_traced = where.text.empty();
  const std::string text = is_traced ? fmt::format("{}({}): traced\n", where.file, where.line) : where.text + '\n';
  return {std::make_shared<jit::Source>(std::string_view(text), where.file, where.line), 0,
          is_traced ? text.size() : where.text.size()};
}

}  // namespace tsfuser
