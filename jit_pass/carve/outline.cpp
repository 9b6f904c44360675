#include "jit_pass/carve/outline.h"

#include <unordered_set>

#include "jit_pass/carve/effects.h"
#include "jit_pass/pass_log.h"
#include "jit_pass/saved/program_text.h"
#include "jit_pass/script/fusible.h"
#include "jit_pass/script/graph_walk.h"
#include "jit_pass/script/group_node.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

// Copies nodes into a graph of their own, with their source lines but without names, scopes or shapes.
class Subgraph {
 public:
  explicit Subgraph(const std::vector<jit::Node*>& nodes) {
    for (jit::Node* node : nodes) {
      copyNode(node, graph_->block());
    }
    for (jit::Node* node : nodes) {
      for (jit::Value* output : node->outputs()) {
        if (std::any_of(output->uses().begin(), output->uses().end(),
                        [&](const jit::Use& use) { return held_.count(use.user) == 0; })) {
          outputs_.push_back(output);
        }
      }
    }
    tensors_ = std::stable_partition(outputs_.begin(), outputs_.end(), isTensor) - outputs_.begin();
    for (jit::Value* output : outputs_) {
      graph_->registerOutput(copies_.at(output));
    }
  }

  const std::shared_ptr<jit::Graph>& graph() const { return graph_; }
  bool holds(const jit::Node* node) const { return held_.count(node) > 0; }
  // These are values of the outer graph.
  const std::vector<jit::Value*>& inputs() const { return inputs_; }
  c10::ArrayRef<jit::Value*> tensorOutputs() const { return c10::ArrayRef(outputs_).slice(0, tensors_); }
  c10::ArrayRef<jit::Value*> otherOutputs() const { return c10::ArrayRef(outputs_).slice(tensors_); }

 private:
  void copyNode(jit::Node* node, jit::Block* into) {
    held_.insert(node);
    if (isLiteral(node)) {
      return;  // it is copied or passed in where it is used
    }
    jit::Node* copy = graph_->create(node->kind(), 0);
    copy->copyAttributes(*node);
    copy->setSourceRange(node->sourceRange());
    if (const std::optional<jit::InlinedCallStackPtr> calls = node->callstack()) {
      copy->setCallStack(*calls);
    }
    for (jit::Value* input : node->inputs()) {
      copy->addInput(copyOf(input));
    }
    into->appendNode(copy);
    for (jit::Block* block : node->blocks()) {
      jit::Block* inner = copy->addBlock();
      for (jit::Value* input : block->inputs()) {
        define(input, inner->addInput());
      }
      for (jit::Node* nested : block->nodes()) {
        copyNode(nested, inner);
      }
      held_.insert(block->return_node());
      for (jit::Value* output : block->outputs()) {
        inner->registerOutput(copyOf(output));
      }
    }
    for (jit::Value* output : node->outputs()) {
      define(output, copy->addOutput());
    }
  }

  jit::Value* copyOf(jit::Value* value) {
    if (const auto known = copies_.find(value); known != copies_.end()) {
      return known->second;
    }
    if (!isEmbedded(value)) {
      inputs_.push_back(value);
      return define(value, graph_->addInput());
    }
    jit::Node* literal = graph_->create(value->node()->kind(), 1);
    literal->copyAttributes(*value->node());
    define(value, literal->output());
    // Equal literals become one, so that the text does not depend on which of them the outer graph shares.
    const auto [first, is_new] = literals_.try_emplace(spelling(literal), literal->output());
    if (is_new) {
      graph_->prependNode(literal);
    } else {
      literal->destroy();
    }
    return copies_[value] = first->second;
  }

  static std::string spelling(const jit::Node* literal) {
    const std::string line = textOf(*literal);
    return line.substr(line.find(':'));
  }

  jit::Value* define(const jit::Value* original, jit::Value* copy) {
    return copies_[original] = copy->setType(c10::unshapedType(original->type()));
  }

  std::shared_ptr<jit::Graph> graph_ = std::make_shared<jit::Graph>();
  std::unordered_set<const jit::Node*> held_;
  std::unordered_map<const jit::Value*, jit::Value*> copies_;
  std::unordered_map<std::string, jit::Value*> literals_;
  std::vector<jit::Value*> inputs_;
  std::vector<jit::Value*> outputs_;
  size_t tensors_ = 0;
};

// Whether the graph does nothing but make fresh tensors.
bool isPure(jit::Graph& graph) {
  const std::vector<jit::Node*> nodes = allNodes(graph);
  return std::none_of(nodes.begin(), nodes.end(),
                      [](const jit::Node* node) {
                        return isOneOf(node, {prim::RaiseException, c10::aten::warn}) ||
                               fusibleKind(node) == OpKind::Random || propertiesOf(node).reads_modes ||
                               writesTensor(node);
                      }) &&
         std::all_of(graph.outputs().begin(), graph.outputs().end(),
                     [](const jit::Value* output) { return isTensor(output) && givesFreshTensors(output->node()); });
}

void unpack(jit::Value* list, c10::ArrayRef<jit::Value*> replaced) {
  if (replaced.empty()) {
    return;
  }
  jit::Graph& graph = *list->owningGraph();
  jit::Node* elements = graph.insertNode(graph.createListUnpack(list, replaced.size()));
  for (size_t k = 0; k < replaced.size(); ++k) {
    jit::Value* element = elements->output(k);
    element = isTensor(element) ? element : graph.insertUncheckedCast(element, replaced[k]->type());
    replaced[k]->replaceAllUsesWith(element->copyMetadata(replaced[k]));
  }
}

}  // namespace

bool isEmbedded(const jit::Value* value) {
  if (value->node()->kind() != prim::Constant) {
    return isLiteral(value->node());
  }
  const std::optional<c10::IValue> constant = jit::toIValue(value);
  return constant && survivesAsText(*constant);
}

void outlineGroup(const std::vector<jit::Node*>& nodes, bool differentiable) {
  const Subgraph subgraph(nodes);
  // Reading the text back proves that it can be read, and numbers the values in the order of their lines.
  const std::string text = writeProgram(readProgram(writeProgram({subgraph.graph(), differentiable})));
  const bool is_pure = isPure(*subgraph.graph());

  jit::Graph& graph = *nodes.front()->owningGraph();
  const jit::WithInsertPoint end(nodes.front()->owningBlock());
  jit::Node* group = graph.create(groupKind(is_pure), {graph.insertConstant(text)}, 0);
  for (jit::Value* input : subgraph.inputs()) {
    // A constant that cannot be embedded may be in a block that is about to go.
    if (subgraph.holds(input->node())) {
      input->node()->moveBefore(nodes.front());
    }
    group->addInput(input);
  }
  graph.insertNode(group);
  const auto first_op = std::find_if(nodes.begin(), nodes.end(), isTensorOp);
  group->copyMetadata(first_op != nodes.end() ? *first_op : nodes.front());
  unpack(group->addOutput()->setType(c10::ListType::ofTensors()), subgraph.tensorOutputs());
  if (!is_pure) {
    unpack(group->addOutput()->setType(c10::ListType::create(c10::AnyType::get())), subgraph.otherOutputs());
  }
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    (*node)->destroy();
  }
}

}  // namespace tsfuser
