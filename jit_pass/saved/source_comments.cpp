#include "jit_pass/saved/source_comments.h"

#include <fmt/ranges.h>

#include <charconv>
#include <map>
#include <sstream>

#include "jit_pass/script/graph_walk.h"
#include "jit_pass/script/source_line.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

// A comment is the label, the positions of some nodes with commas between them, a file, a line's number and its text.
constexpr std::string_view kLabel = "# source:";

// Writes some bytes as in a URL. The first readers of this format look for the word "annotate" even in comments.
std::string escaped(std::string_view text, bool escapes_spaces) {
  constexpr std::string_view kAnnotate = "annotate";
  std::string result;
  for (size_t k = 0; k < text.size(); ++k) {
    const char c = text[k];
    if (c < ' ' || c > '~' || c == '%' || (c == ' ' && escapes_spaces) ||
        text.substr(k, kAnnotate.size()) == kAnnotate) {
      result += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    } else {
      result += c;
    }
  }
  return result;
}

std::string unescaped(std::string_view text) {
  std::string result;
  for (size_t k = 0; k < text.size(); ++k) {
    unsigned char byte = text[k];
    if (byte == '%' && k + 2 < text.size()) {
      k = std::from_chars(text.data() + k + 1, text.data() + k + 3, byte, 16).ptr - text.data() - 1;
    }
    result += static_cast<char>(byte);
  }
  return result;
}

void readComment(const std::string& comment, const std::vector<jit::Node*>& nodes) {
  std::istringstream words(comment);
  words.imbue(std::locale::classic());
  std::vector<size_t> positions;
  do {
    words >> positions.emplace_back();
  } while (words.get() == ',');
  std::string file;
  int64_t line = 0;
  if (!(words >> file >> line)) {
    return;
  }
  std::string text;
  std::getline(words >> std::ws, text);
  const jit::SourceRange range = rangeOf({unescaped(file), line, unescaped(text)});
  for (const size_t position : positions) {
    if (position < nodes.size()) {
      nodes[position]->setSourceRange(range);
    }
  }
}

}  // namespace

std::string writeSourceComments(jit::Graph& graph) {
  const std::vector<jit::Node*> nodes = allNodes(graph);
  std::map<std::tuple<std::string, int64_t, std::string>, std::vector<size_t>> positions;
  for (size_t k = 0; k < nodes.size(); ++k) {
    if (SourceLine where = sourceLineOf(nodes[k]); !where.file.empty()) {
      positions[{std::move(where.file), where.line, std::move(where.text)}].push_back(k);
    }
  }
  std::string comments;
  for (const auto& [where, of_line] : positions) {
    const auto& [file, line, text] = where;
    comments += fmt::format("{} {} {} {}{}{}\n", kLabel, fmt::join(of_line, ","), escaped(file, true), line,
                            text.empty() ? "" : " ", escaped(text, false));
  }
  return comments;
}

void readSourceComments(std::string_view text, jit::Graph& graph) {
  const std::vector<jit::Node*> nodes = allNodes(graph);
  std::istringstream lines(std::string(text.substr(withoutSourceComments(text).size())));
  for (std::string line; std::getline(lines, line);) {
    if (line.compare(0, kLabel.size(), kLabel) == 0) {
      readComment(line.substr(kLabel.size()), nodes);
    }
  }
}

std::string_view withoutSourceComments(std::string_view text) {
  const size_t end = text.find(fmt::format("\n{}", kLabel));
  return end == std::string_view::npos ? text : text.substr(0, end + 1);
}

}  // namespace tsfuser
