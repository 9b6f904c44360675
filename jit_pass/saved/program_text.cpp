#include "jit_pass/saved/program_text.h"

#include <c10/util/hash.h>
#include <fmt/ranges.h>
#include <torch/csrc/jit/ir/irparser.h>

#include <array>
#include <charconv>
#include <cmath>

#include "fuser/error.h"
#include "jit_pass/saved/sha1.h"
#include "jit_pass/saved/source_comments.h"
#include "jit_pass/script/graph_walk.h"
#include "kernel_cache/c_locale.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

constexpr std::string_view kMagic = "tsfuser-group ";
constexpr std::string_view kDifferentiable = "differentiable";
constexpr std::string_view kPlain = "plain";
// These start comments, so a reader that knows nothing of lifetimes passes over them.
constexpr std::string_view kInputLifetimes = "# inputs:";
constexpr std::string_view kResultLifetimes = "# results:";
constexpr std::string_view kInternalResults = "# internal:";
constexpr std::array<std::pair<Lifetime, std::string_view>, 3> kLifetimeWords{
    {{Lifetime::Changes, "changes"}, {Lifetime::Stays, "stays"}, {Lifetime::Retained, "retained"}}};
constexpr std::string_view kAnnotate = "annotate";
constexpr std::string_view kEmptyList = "annotate(List[int], [])";

[[noreturn]] void throwDamaged(std::string_view cause) {
  throw UserError(fmt::format("tsfuser: a saved group is damaged: {}. Make the file again from its source", cause));
}

// Files of version 1 that were written in a C++ locale which groups digits have those groups in their checksums.
bool isChecksumOf(std::string_view checksum, std::string_view text) {
  return checksum == sha1(text) || (!text.empty() && checksum == c10::sha1(std::string(text)).str());
}

// What `print` writes to a stream, whatever the locales of the host program.
template <class Print>
std::string printed(const Print& print) {
  const CLocaleScope locale;
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  print(stream);
  return stream.str();
}

// Removes the text up to `separator`, and that too.
std::string_view take(std::string_view& text, char separator) {
  const size_t end = text.find(separator);
  if (end == std::string_view::npos) {
    throwDamaged("it is cut short");
  }
  const std::string_view word = text.substr(0, end);
  text.remove_prefix(end + 1);
  return word;
}

void checkVersion(std::string_view word) {
  int version = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), version);
  if (error != std::errc() || end != word.data() + word.size() || version < 1) {
    throwDamaged("its version is not a positive number");
  }
  TSFUSER_CHECK(version <= kProgramFormatVersion,
                "tsfuser: this module was saved in format version {}, and this tsfuser reads only versions up to {}. "
                "Install a newer tsfuser, or optimize the original module with this one",
                version, kProgramFormatVersion);
}

bool blocksFit(const jit::Node* node) {
  const size_t carried = node->outputs().size();
  const auto has = [](const jit::Block* block, size_t inputs, size_t outputs) {
    return block->inputs().size() == inputs && block->outputs().size() == outputs;
  };
  if (node->kind() == prim::If) {
    return node->inputs().size() == 1 && node->blocks().size() == 2 && has(node->blocks()[0], 0, carried) &&
           has(node->blocks()[1], 0, carried);
  }
  return node->inputs().size() == carried + 2 && node->blocks().size() == 1 &&
         has(node->blocks()[0], carried + 1, carried + 1);
}

bool isTupleOf(const jit::Value* value, size_t count) {
  return value->type()->kind() == c10::TypeKind::TupleType && value->type()->containedTypes().size() == count;
}

// The interpreter takes the numbers of operands and results on trust.
bool isWellFormed(const jit::Node* node) {
  const size_t inputs = node->inputs().size();
  const size_t outputs = node->outputs().size();
  if (isOneOf(node, {prim::If, prim::Loop})) {
    return blocksFit(node);
  }
  if (!node->blocks().empty()) {
    return false;
  }
  if (isLiteral(node)) {
    return inputs == 0 && outputs == 1 && (node->kind() != prim::Constant || jit::toIValue(node->output()));
  }
  if (node->kind() == prim::ListConstruct) {
    return outputs == 1 && node->output()->type()->kind() == c10::TypeKind::ListType;
  }
  if (node->kind() == prim::DictConstruct) {
    return outputs == 1 && inputs % 2 == 0 && node->output()->type()->kind() == c10::TypeKind::DictType;
  }
  if (node->kind() == prim::TupleConstruct) {
    return outputs == 1 && isTupleOf(node->output(), inputs);
  }
  if (node->kind() == prim::TupleUnpack) {
    return inputs == 1 && isTupleOf(node->input(), outputs);
  }
  if (node->kind() == prim::ConstantChunk) {
    return inputs == 1 && node->hasAttribute(c10::attr::dim) &&
           node->i(c10::attr::chunks) == static_cast<int64_t>(outputs);
  }
  if (isOneOf(node, {prim::ListUnpack, prim::unchecked_cast})) {
    return inputs == 1 && (outputs == 1 || node->kind() == prim::ListUnpack);
  }
  const c10::FunctionSchema* schema = node->maybeSchema();
  TSFUSER_CHECK(schema != nullptr, "this PyTorch has no {} that takes such arguments", node->kind().toQualString());
  return schema->returns().size() == outputs;
}

// A node with no outputs is printed as " = kind(...)", which parseIR reads only without the sign.
std::string withoutBareEquals(const std::string& printed) {
  std::string text;
  std::istringstream lines(printed);
  for (std::string line; std::getline(lines, line);) {
    const size_t first = line.find_first_not_of(' ');
    text += (first != std::string::npos && line[first] == '=' ? line.erase(first - 1, 3) : line) + '\n';
  }
  return text;
}

// Inlining a function of numbers leaves results typed as Scalar whose operands are now known to be ints or floats.
// parseIR refuses a result whose type is wider than its operator's.
std::shared_ptr<jit::Graph> withNarrowedResults(jit::Graph& original) {
  std::shared_ptr<jit::Graph> graph = original.copy();
  for (jit::Node* node : allNodes(*graph)) {
    const c10::FunctionSchema* schema = node->outputs().size() == 1 ? node->maybeSchema() : nullptr;
    if (schema != nullptr && schema->returns().size() == 1 &&
        node->output()->type()->kind() == c10::TypeKind::NumberType) {
      const c10::TypePtr& returned = schema->returns()[0].type();
      node->output()->setType(returned->isSubtypeOf(*c10::NumberType::get()) ? returned : node->output()->type());
    }
  }
  return graph;
}

// parseIR never returns from an annotation whose brackets do not close. Only the empty list is written with one.
void checkAnnotations(std::string_view text) {
  for (size_t at = text.find(kAnnotate); at != std::string_view::npos; at = text.find(kAnnotate, at + 1)) {
    if (text.substr(at, kEmptyList.size()) != kEmptyList) {
      throwDamaged("it has an unknown annotation");
    }
  }
}

std::shared_ptr<jit::Graph> parseGraph(std::string_view text) {
  checkAnnotations(text);
  const CLocaleScope locale;  // parseIR reads numbers with strtod
  auto graph = std::make_shared<jit::Graph>();
  try {
    jit::parseIR(std::string(text), graph.get());
    graph->lint();
    for (jit::Node* node : allNodes(*graph)) {
      TSFUSER_CHECK(isWellFormed(node), "a {} node is malformed", node->kind().toQualString());
      // The interpreter fails on a warning whose source has no file name.
      if (node->kind() == c10::aten::warn) {
        node->setSourceRange({std::make_shared<jit::Source>(std::string_view("warn"), "<tsfuser group>"), 0, 1});
      }
    }
  } catch (const c10::Error& error) {
    throwDamaged(error.msg());
  } catch (const std::exception& error) {
    throwDamaged(error.what());
  }
  return graph;
}

std::string writeLifetimes(std::string_view label, const std::vector<Lifetime>& lifetimes) {
  std::string line(label);
  for (const Lifetime lifetime : lifetimes) {
    const auto is_named = [&](const auto& entry) { return entry.first == lifetime; };
    line += fmt::format(" {}", std::find_if(kLifetimeWords.begin(), kLifetimeWords.end(), is_named)->second);
  }
  return lifetimes.empty() ? "" : line + '\n';
}

std::string writeInternalResults(const std::vector<size_t>& results) {
  return results.empty() ? "" : fmt::format("{} {}\n", kInternalResults, fmt::join(results, " "));
}

// The rest of the last line of `text` that starts with `label`.
std::optional<std::string> findLine(std::string_view text, std::string_view label) {
  const size_t start = text.rfind(fmt::format("\n{}", label));
  if (start == std::string_view::npos) {
    return std::nullopt;
  }
  text.remove_prefix(start + 1 + label.size());
  return std::string(take(text, '\n'));
}

std::vector<size_t> readInternalResults(std::string_view text) {
  std::istringstream numbers(findLine(text, kInternalResults).value_or(""));
  numbers.imbue(std::locale::classic());
  return {std::istream_iterator<size_t>(numbers), std::istream_iterator<size_t>()};
}

// Empty if no line of `text` starts with `label`.
std::vector<Lifetime> readLifetimes(std::string_view text, std::string_view label, size_t count) {
  const std::optional<std::string> line = findLine(text, label);
  if (!line) {
    return {};
  }
  std::istringstream words(*line);
  std::vector<Lifetime> lifetimes;
  for (std::string word; words >> word;) {
    const auto is_word = [&](const auto& entry) { return entry.second == word; };
    const auto found = std::find_if(kLifetimeWords.begin(), kLifetimeWords.end(), is_word);
    if (found == kLifetimeWords.end()) {
      throwDamaged("it has an unknown lifetime");
    }
    lifetimes.push_back(found->first);
  }
  if (lifetimes.size() != count) {
    throwDamaged("its lifetimes do not fit its program");
  }
  return lifetimes;
}

}  // namespace

bool survivesAsText(const c10::IValue& constant) {
  if (constant.isDouble()) {
    const int kind = std::fpclassify(constant.toDouble());
    return kind != FP_NAN && kind != FP_SUBNORMAL;
  }
  if (constant.isString()) {
    const std::string& text = constant.toStringRef();
    return text.find(kAnnotate) == std::string::npos &&
           std::all_of(text.begin(), text.end(), [](char c) { return (c >= ' ' && c <= '~') || c == '\n'; });
  }
  if (constant.isList() && !constant.isIntList()) {
    const auto list = constant.toListRef();
    return !list.empty() && std::all_of(list.begin(), list.end(), [](const c10::IValue& element) {
      return element.isString() && survivesAsText(element);
    });
  }
  return constant.isNone() || constant.isBool() || constant.isInt() || constant.isDevice() || constant.isIntList();
}

std::string textOf(const jit::Graph& graph) {
  return printed([&](std::ostream& stream) { graph.print(stream, /*print_source_locations=*/false); });
}

std::string textOf(const jit::Node& node) {
  return printed([&](std::ostream& stream) { stream << node; });
}

std::string writeProgram(const GroupProgram& program) {
  const std::string text =
      fmt::format("{}\n{}{}{}{}{}", program.differentiable ? kDifferentiable : kPlain,
                  withoutBareEquals(textOf(*withNarrowedResults(*program.graph))),
                  writeLifetimes(kInputLifetimes, program.lifetimes.inputs),
                  writeLifetimes(kResultLifetimes, program.lifetimes.results),
                  writeInternalResults(program.lifetimes.internal_results), writeSourceComments(*program.graph));
  return fmt::format("{}{} {}\n{}", kMagic, kProgramFormatVersion, sha1(text), text);
}

GroupProgram readProgram(const std::string& text) {
  std::string_view rest = text;
  if (rest.substr(0, kMagic.size()) != kMagic) {
    throwDamaged("its header is missing");
  }
  rest.remove_prefix(kMagic.size());
  checkVersion(take(rest, ' '));
  if (const std::string_view expected = take(rest, '\n'); !isChecksumOf(expected, rest)) {
    throwDamaged("its checksum does not match");
  }
  const std::string_view mode = take(rest, '\n');
  if (mode != kDifferentiable && mode != kPlain) {
    throwDamaged("its mode is unknown");
  }
  GroupProgram program{parseGraph(withoutSourceComments(rest)), mode == kDifferentiable};
  readSourceComments(rest, *program.graph);
  program.lifetimes = {readLifetimes(rest, kInputLifetimes, program.graph->inputs().size()),
                       readLifetimes(rest, kResultLifetimes, program.graph->outputs().size()),
                       readInternalResults(rest)};
  return program;
}

}  // namespace tsfuser
