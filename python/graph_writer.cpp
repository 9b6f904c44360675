#include "python/graph_writer.h"

#include <fmt/ranges.h>
#include <torch/csrc/jit/frontend/resolver.h>
#include <torch/csrc/jit/frontend/script_type_parser.h>
#include <torch/csrc/jit/frontend/sugared_value.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/normalize_ops.h>

#include "jit_pass/carve/carve.h"

namespace tsfuser::python {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

constexpr const char* kGradModeMethods = R"(
def __enter__(self) -> None:
    self.prev = torch.is_grad_enabled()
    torch.set_grad_enabled({})

def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
    torch.set_grad_enabled(self.prev)
)";

bool hasNames(const c10::FunctionSchema& schema, const std::vector<std::string>& names) {
  const auto is_named = [](const c10::Argument& formal, const std::string& name) { return formal.name() == name; };
  return std::equal(schema.arguments().begin(), schema.arguments().end(), names.begin(), names.end(), is_named);
}

std::vector<std::string> typesOf(c10::ArrayRef<jit::Value*> values) {
  std::vector<std::string> types;
  for (const jit::Value* value : values) {
    types.push_back(value->type()->annotation_str());
  }
  return types;
}

}  // namespace

GraphWriter::GraphWriter(bool is_method) {
  if (is_method) {
    module_ = newModule();
    graph_->addInput("self")->setType(module_->type());
    arguments_.emplace_back("self", module_->type());
  }
}

c10::TypePtr GraphWriter::typeNamed(const std::string& name) {
  c10::TypePtr& type = types_[name];
  return type ? type : type = jit::ScriptTypeParser().parseType(name);
}

void GraphWriter::locate(const SourceLine& where) {
  range_ = where.file.empty() ? jit::SourceRange() : rangeOf(where);
}

jit::Value* GraphWriter::input(const std::string& name, const std::string& type) {
  return graph_->addInput()->setType(arguments_.emplace_back(name, typeNamed(type)).type());
}

jit::Value* GraphWriter::constant(const c10::IValue& value) {
  const std::optional<jit::Value*> inserted = jit::tryInsertConstant(*graph_, value, range_);
  if (!inserted) {
    throw std::invalid_argument(fmt::format("TorchScript cannot hold this {} as a constant", value.tagKind()));
  }
  return *inserted;
}

void GraphWriter::addState(const std::vector<std::string>& path, const at::Tensor& tensor, bool is_parameter) {
  jit::Module owner = module_.value();
  for (size_t k = 0; k + 1 < path.size(); ++k) {
    if (!owner.hasattr(path[k])) {
      owner.register_module(path[k], newModule());
    }
    owner = owner.attr(path[k]).toModule();
  }
  if (is_parameter) {
    owner.register_parameter(path.back(), tensor, /*is_buffer=*/false);
  } else {
    owner.register_buffer(path.back(), tensor);
  }
}

jit::Value* GraphWriter::readState(const std::vector<std::string>& path) {
  jit::Value* value = graph_->inputs().at(0);
  for (const std::string& name : path) {
    value = graph_->insertGetAttr(value, name);
  }
  return value;
}

GraphWriter::Values GraphWriter::node(const std::string& kind, const Values& inputs,
                                      const std::vector<std::string>& output_types) {
  jit::Node* node = insert(c10::Symbol::fromQualString(kind), inputs);
  for (const std::string& type : output_types) {
    node->addOutput()->setType(typeNamed(type));
  }
  return node->outputs().vec();
}

GraphWriter::Values GraphWriter::op(const std::string& kind, const Values& inputs,
                                    const std::vector<std::string>& names) {
  jit::Node* node = insert(c10::Symbol::fromQualString(kind), inputs);
  const c10::FunctionSchema* schema = node->maybeSchema();
  if (schema == nullptr || (!names.empty() && !hasNames(*schema, names))) {
    node->destroy();
    throw std::invalid_argument(
        fmt::format("TorchScript has no form of it for the arguments ({})", fmt::join(typesOf(inputs), ", ")));
  }
  for (const c10::Argument& result : schema->returns()) {
    node->addOutput()->setType(result.type());
  }
  return node->outputs().vec();
}

GraphWriter::Values GraphWriter::branch(jit::Value* condition, const std::function<Values()>& if_true,
                                        const std::function<Values()>& if_false) {
  jit::Node* node = insert(prim::If, {condition});
  for (const auto* arm : {&if_true, &if_false}) {
    jit::Block* block = node->addBlock();
    const jit::WithInsertPoint inside(block);
    for (jit::Value* result : (*arm)()) {
      block->registerOutput(result);
    }
  }
  if (typesOf(node->blocks()[0]->outputs()) != typesOf(node->blocks()[1]->outputs())) {
    throw std::invalid_argument("its branches give values of different types");
  }
  for (const jit::Value* result : node->blocks()[0]->outputs()) {
    node->addOutput()->setType(c10::unshapedType(result->type()));
  }
  return node->outputs().vec();
}

void GraphWriter::withGradMode(bool enabled, const std::function<void()>& body) {
  jit::Value* object = graph_->insertNode(graph_->createObject(gradModeClass(enabled)))->output();
  graph_->insertNode(graph_->createSetAttr(object, "prev", constant(false)));
  insert(prim::Enter, {object}, 1)->output()->setType(c10::NoneType::get());
  body();
  insert(prim::Exit, {object}, 1);
}

std::shared_ptr<jit::Graph> GraphWriter::finishGraph(const Values& results) {
  for (jit::Value* result : results) {
    graph_->registerOutput(result);
  }
  jit::NormalizeOps(graph_);
  CarveOptions options;
  options.differentiable = true;
  carveGroups(graph_, options);
  return graph_;
}

jit::Module GraphWriter::finishModule(jit::Value* result) {
  const c10::Argument returned("", result->type());
  const c10::QualifiedName name(*module_.value().type()->name(), "forward");
  jit::Function* forward = unit_->create_function(name, finishGraph({result}));
  forward->setSchema({"forward", "", arguments_, {returned}});
  module_->type()->addMethod(forward);
  return *module_;
}

jit::Node* GraphWriter::insert(c10::Symbol kind, const Values& inputs, size_t outputs) {
  return graph_->insertNode(graph_->create(kind, inputs, outputs))->setSourceRange(range_);
}

jit::Module GraphWriter::newModule() const {
  jit::Module module("__torch__.tsfuser.Exported", unit_, /*shouldMangle=*/true);
  module.register_attribute("training", c10::BoolType::get(), false);
  return module;
}

// The class has the name under which TorchScript compiles PyTorch's own, which is how the graph pass knows it.
c10::ClassTypePtr GraphWriter::gradModeClass(bool enabled) {
  const c10::QualifiedName name({"__torch__", "torch", "autograd", "grad_mode", enabled ? "enable_grad" : "no_grad"});
  if (c10::ClassTypePtr known = unit_->get_class(name)) {
    return known;
  }
  c10::ClassTypePtr type = c10::ClassType::create(name, unit_);
  type->addAttribute("prev", c10::BoolType::get());
  unit_->register_type(type);
  const jit::SimpleSelf self(type);
  unit_->define(name, fmt::format(kGradModeMethods, enabled ? "True" : "False"), jit::nativeResolver(), &self);
  return type;
}

}  // namespace tsfuser::python
