// Loading the library registers the two operators that script/group_node.h describes.

#include <c10/util/CallOnce.h>
#include <torch/csrc/jit/runtime/operator.h>

#include "fuser/error.h"
#include "jit_pass/call_log.h"
#include "jit_pass/fallback.h"
#include "jit_pass/group.h"
#include "jit_pass/host_torch.h"
#include "jit_pass/pass_log.h"
#include "jit_pass/registry.h"
#include "jit_pass/saved/program_text.h"
#include "jit_pass/saved/source_comments.h"
#include "jit_pass/script/graph_walk.h"
#include "jit_pass/script/stored_inputs.h"
#include "jit_pass/switches.h"
#include "jit_pass/tensor_copier.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

// Every size of the tensors but the outermost.
std::string innerSizesOf(c10::ArrayRef<c10::IValue> arguments) {
  std::string key;
  for (const c10::IValue& argument : arguments) {
    const bool has_sizes = argument.isTensor() && argument.toTensor().defined() && !argument.toTensor().is_nested();
    for (int64_t axis = 1; has_sizes && axis < argument.toTensor().dim(); ++axis) {
      key += fmt::format("{},", argument.toTensor().size(axis));
    }
    key += ';';
  }
  return key;
}

// Nodes with the same ops share their plans and kernels if they first meet the same inner sizes: layers that are alike
// are then built once, and the sizes of one layer do not make those of another symbolic. Fallbacks name source lines,
// so only nodes that also have the same lines share a whole Group. Each layer has tables of its own, so nodes that may
// have some must also hold the same tensors. The copies that TorchScript makes of a node, as it optimizes a graph, do.
std::shared_ptr<Group> sharedGroup(const std::string& text, const GroupProgram& program,
                                   c10::ArrayRef<c10::IValue> arguments) {
  static auto* const registry = new Registry<Group>;
  std::string key = innerSizesOf(arguments);
  for (const int k : program.stored_inputs) {
    key += fmt::format("{}:{};", k, fmt::ptr(arguments[k].isTensor() ? arguments[k].unsafeToTensorImpl() : nullptr));
  }
  return registry->findOrMake(text + key, [&] {
    // The first line has a checksum of the source lines too.
    const std::string_view ops = withoutSourceComments(text).substr(text.find('\n'));
    GroupProgram own = program;
    own.graph = program.graph->copy();
    return std::make_shared<Group>(own, std::string(ops) + key);
  });
}

// A node's program.
class NodeGroup {
 public:
  NodeGroup(const jit::Node& node, const std::string& text) : text_(text), program_(readProgram(text)) {
    program_.stored_inputs = takesTables(graph()) ? findStoredInputs(node) : std::vector<int>{};
  }

  jit::Graph& graph() const { return *program_.graph; }

  // Whether it ran fused.
  bool run(jit::Stack& stack) {
    std::shared_ptr<const Split> split = groupFor(stack).run(stack);
    if (C10_LIKELY(split == nullptr)) {
      return true;
    }
    Fallbacks::report(text_, std::move(split));
    return false;
  }

  Group& groupFor(const jit::Stack& stack) {
    c10::call_once(chosen_, [&] { group_ = sharedGroup(text_, program_, jit::last(stack, graph().inputs().size())); });
    return *group_;
  }

 private:
  std::string text_;
  GroupProgram program_;
  c10::once_flag chosen_;
  std::shared_ptr<Group> group_;
};

// Copies that overlap one another as the tensors do, and need no gradients.
jit::Stack copyOf(c10::ArrayRef<c10::IValue> values) {
  TensorCopier copier;
  jit::Stack copies(values.begin(), values.end());
  for (c10::IValue& value : copies) {
    if (value.isTensor() && value.toTensor().defined() &&
        !value.toTensor().unsafeGetTensorImpl()->is_wrapped_number()) {
      value = copier.copyOf(value.toTensor());
    }
  }
  return copies;
}

// What the interpreter runs for one group node. It packs the group's results into the lists that the operator returns.
class GroupCall {
 public:
  GroupCall(const jit::Node* node, const std::string& text)
      : node_group_(std::make_shared<NodeGroup>(*node, text)),
        where_(sourceLineOf(node)),
        inputs_(node_group_->graph().inputs().size()),
        outputs_(node_group_->graph().outputs().size()),
        is_pure_(node->outputs().size() == 1) {
    const auto outputs = node_group_->graph().outputs();
    tensors_ = std::find_if_not(outputs.begin(), outputs.end(), isTensor) - outputs.begin();
    TSFUSER_CHECK(node->inputs().size() == inputs_ + 1 && (tensors_ == outputs_ || !is_pure_),
                  "tsfuser: a saved group is damaged: its program does not fit the call. Make the file again from its "
                  "source");
  }

  void operator()(jit::Stack& stack) const {
    if (CallLog* log = CallLog::current()) {
      runLogged(stack, *log);
    } else {
      run(stack);
    }
    c10::IValue* const results = stack.data() + stack.size() - outputs_;
    c10::impl::GenericList tensors(c10::TensorType::get());
    tensors.reserve(tensors_);
    for (size_t k = 0; k < tensors_; ++k) {
      tensors.push_back(std::move(results[k]));
    }
    results[-1] = tensors;  // in place of the program's text
    if (is_pure_) {
      jit::drop(stack, outputs_);
      return;
    }
    c10::impl::GenericList others(c10::AnyType::get());
    for (size_t k = tensors_; k < outputs_; ++k) {
      // The caller may change a list, and a plan may keep it.
      others.push_back(results[k].isList() ? results[k].toList().copy() : std::move(results[k]));
    }
    jit::drop(stack, outputs_);
    stack.emplace_back(std::move(others));
  }

 private:
  // Whether it ran fused.
  bool run(jit::Stack& stack) const {
    if (!isEnabled()) {
      node_group_->groupFor(stack).runUnfused(stack);
      return false;
    }
    const std::shared_ptr<const Comparison> listener = comparison();
    return listener ? runCompared(stack, *listener) : node_group_->run(stack);
  }

  bool runCompared(jit::Stack& stack, const Comparison& listener) const {
    jit::Stack unfused;
    if (listener.run_unfused) {
      const CallLog unheard;
      unfused = copyOf(jit::last(stack, inputs_));
      node_group_->groupFor(stack).runUnfused(unfused);
    }
    const bool is_fused = node_group_->run(stack);
    listener.hear(jit::last(stack, outputs_).vec(), unfused, textOf(node_group_->graph()));
    return is_fused;
  }

  // A fallback logs its own ops and groups.
  void runLogged(jit::Stack& stack, CallLog& log) const {
    const CallLog::Mark start = log.mark();
    const Group& group = node_group_->groupFor(stack);
    if (run(stack)) {
      log.addGroup(start, [&](GroupRun& record) { describe(group, record); });
    } else {
      log.locateRefused(start, where_);  // older files have no lines inside their groups
    }
  }

  void describe(const Group& group, GroupRun& record) const {
    record.where = where_;
    for (const jit::Node* node : allNodes(node_group_->graph())) {
      if (isTensorOp(node)) {
        record.ops.emplace_back(node->kind().toQualString());
      }
    }
    for (StepRun& step : record.steps) {
      if (const jit::Node* node = group.nodeOf(step.record.function)) {
        step.op = node->kind().toQualString();
        step.where = sourceLineOf(node);
      }
    }
  }

  std::shared_ptr<NodeGroup> node_group_;
  SourceLine where_;
  size_t inputs_;
  size_t outputs_;
  size_t tensors_ = 0;
  bool is_pure_;
};

jit::Operation createGroupCall(const jit::Node* node) {
  const std::optional<c10::IValue> text = jit::toIValue(node->input(0));
  if (text && text->isString()) {
    return GroupCall(node, text->toStringRef());
  }
  // While a module loads, its variables are not yet constants. The operation that is made then never runs.
  return [](jit::Stack&) { throw UserError("tsfuser: the program of a group must be a constant"); };
}

// TorchScript merges equal nodes unless their results are written, and does not look for writes to the tensors in a
// list. So the pure operator claims to write its own list, which keeps equal groups apart.
[[maybe_unused]] const bool registration = registerInOwnTorch([] {
  jit::registerOperator(jit::Operator("tsfuser::group(str program, ...) -> Tensor[](a!)", createGroupCall,
                                      c10::AliasAnalysisKind::FROM_SCHEMA));
  jit::registerOperator(jit::Operator("tsfuser::impure_group(str program, ...) -> (Tensor[], Any[])", createGroupCall,
                                      c10::AliasAnalysisKind::CONSERVATIVE));
});

}  // namespace
}  // namespace tsfuser
