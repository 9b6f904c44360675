#pragma once

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/ir.h>

#include <functional>

#include "jit_pass/script/source_line.h"

namespace tsfuser::python {

// Writes TorchScript IR one node at a time, for the front end that starts from an FX graph. Types are named as in
// Python's annotations, such as "List[int]". Each function throws std::invalid_argument for what the IR cannot express.
class GraphWriter {
 public:
  using Value = torch::jit::Value;
  using Values = std::vector<Value*>;

  // A method has a module as its first input.
  explicit GraphWriter(bool is_method);

  c10::TypePtr typeNamed(const std::string& name);
  // The line of the user's program that the next nodes come from.
  void locate(const SourceLine& where);

  Value* input(const std::string& name, const std::string& type);
  Value* constant(const c10::IValue& value);
  // Gives the module a parameter or a buffer, inside the submodules that `path` names.
  void addState(const std::vector<std::string>& path, const at::Tensor& tensor, bool is_parameter);
  Value* readState(const std::vector<std::string>& path);

  // A node that has no schema, such as prim::ListConstruct.
  Values node(const std::string& kind, const Values& inputs, const std::vector<std::string>& output_types);
  // TorchScript chooses an overload by the types of `inputs`. Unless `names` is empty, they must be its arguments'.
  Values op(const std::string& kind, const Values& inputs, const std::vector<std::string>& names);
  // Each arm writes its nodes, and gives its results.
  Values branch(Value* condition, const std::function<Values()>& if_true, const std::function<Values()>& if_false);
  // As `with torch.no_grad():` or `with torch.enable_grad():` around what `body` writes.
  void withGradMode(bool enabled, const std::function<void()>& body);

  // Each of these ends the writing, and carves the graph into differentiable groups. TorchScript's own simplifications
  // are left out, as they merge and fold tensors that eager keeps apart.
  std::shared_ptr<torch::jit::Graph> finishGraph(const Values& results);
  torch::jit::Module finishModule(Value* result);

 private:
  torch::jit::Node* insert(c10::Symbol kind, const Values& inputs, size_t outputs = 0);
  torch::jit::Module newModule() const;
  c10::ClassTypePtr gradModeClass(bool enabled);

  std::shared_ptr<torch::jit::CompilationUnit> unit_ = std::make_shared<torch::jit::CompilationUnit>();
  std::shared_ptr<torch::jit::Graph> graph_ = std::make_shared<torch::jit::Graph>();
  std::optional<torch::jit::Module> module_;
  std::vector<c10::Argument> arguments_;
  std::unordered_map<std::string, c10::TypePtr> types_;
  torch::jit::SourceRange range_;
};

}  // namespace tsfuser::python
