#pragma once

#include <unordered_map>
#include <unordered_set>

#include "fuser/codegen/source_writer.h"
#include "fuser/compilation.h"
#include "fuser/index/index_context.h"
#include "fuser/ir/data_type.h"

namespace tsfuser::codegen {

// Turns index expressions into CUDA text. A part that the host can work out becomes a parameter of the kernel. A
// quotient, remainder, minimum or maximum gets a variable, whose definition is written to the source at once. It thus
// comes before the line that the caller is putting together, and later lines of the same scope reuse it.
class IndexWriter {
 public:
  IndexWriter(DataType index_type, SourceWriter& out) : type_(index_type), out_(out) {}

  const char* type() const { return typeName(type_); }

  // Gives the variable `name`, or else `prefix` and a number.
  void name(const Index& variable, std::string name) { variables_[variable] = std::move(name); }
  const std::string& declare(const Index& variable, const char* prefix);
  bool isUsed(const Index& variable) const { return used_.count(variable) != 0; }

  std::string text(const Index& index);
  // The same, with the index type, for a function that is overloaded on it.
  std::string typed(const Index& index);

  // Names that are given in a scope end with it.
  void openScope() { scopes_.push_back(named_.size()); }
  void closeScope();

  struct Declared {
    Parameter parameter;
    std::string declaration;
  };
  const std::vector<Declared>& parameters() const { return parameters_; }

 private:
  std::string parameter(Parameter::Kind kind, const Index& value);
  std::string factor(const Index& index);
  std::string sum(const Index& index);
  std::string comparison(const Index& difference, const char* relation);
  std::string joined(const Indices& conditions, const char* connective);
  std::string division(const Index& index);
  std::string named(const Index& index);

  DataType type_;
  SourceWriter& out_;
  std::unordered_map<Index, std::string> variables_;
  std::unordered_set<Index> used_;
  std::map<std::string, int> counts_;
  std::vector<Declared> parameters_;
  std::vector<std::pair<Index, std::string>> named_;
  std::vector<size_t> scopes_;
};

}  // namespace tsfuser::codegen
