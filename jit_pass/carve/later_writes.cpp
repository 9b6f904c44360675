#include "jit_pass/carve/later_writes.h"

#include <limits>

#include "jit_pass/carve/effects.h"
#include "jit_pass/script/fusible.h"
#include "jit_pass/script/graph_walk.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

constexpr int kAfterAll = std::numeric_limits<int>::max();

bool isObject(const jit::Value* value) {
  return value->type()->kind() == c10::TypeKind::ClassType || value->type()->kind() == c10::TypeKind::InterfaceType;
}

// Whether it runs code that is not in the graph, which may write to whatever it is given.
bool isOpaqueCall(const jit::Node* node) {
  return isOneOf(node, {prim::CallFunction, prim::CallMethod, prim::PythonOp, prim::fork, prim::awaitable});
}

// Whether the results of `node` may share memory with input `k`, or it may be stored in another input. Schemas hide
// some aliases, as those of dropout and einsum do, but only of an op's first argument or of a list.
bool mayAliasInput(const jit::Node* node, size_t k) {
  const c10::FunctionSchema* schema = node->kind().is_aten() ? node->maybeSchema() : nullptr;
  if (schema == nullptr || k == 0 || k >= schema->arguments().size() || node->kind() == c10::aten::set_data) {
    return true;
  }
  if (const OpKind kind = fusibleKind(node).value_or(OpKind::Host); kind != OpKind::Host) {
    return false;
  }
  return schema->is_mutable() || schema->arguments()[k].alias_info() != nullptr || !isTensor(node->input(0)) ||
         !isTensor(node->input(k));
}

}  // namespace

LaterWrites::LaterWrites(jit::Graph& graph, const OpenedGroups& groups, const Lifetimes* boundary) : groups_(groups) {
  visit(graph.block(), kNoLoop);
  findLastWrites();
  if (boundary != nullptr) {
    addBoundary(graph, *boundary);
  } else {
    addCaller(graph);
  }
  exposed_ = escaping_;
  for (const jit::Value* value : handed_out_) {
    exposed_.insert(classOf(value));
  }
}

bool LaterWrites::isWrittenAfter(const jit::Value* value, const jit::Node* group) const {
  const auto last = last_writes_.find(classOf(value));
  return last != last_writes_.end() && last->second > group_ends_.at(group);
}

bool LaterWrites::isWrittenThroughAnother(const jit::Value* input, const jit::Node* group) const {
  const auto last = last_writes_.find(classOf(input));
  const auto is_alias = [&](const jit::Value* other) { return other != input && classOf(other) == classOf(input); };
  return last != last_writes_.end() && last->second > group_starts_.at(group) &&
         std::any_of(group->inputs().begin(), group->inputs().end(), is_alias);
}

bool LaterWrites::escapes(const jit::Value* value) const {
  return escaping_.count(classOf(value)) != 0;
}

bool LaterWrites::isExposed(const jit::Value* value) const {
  return exposed_.count(classOf(value)) != 0;
}

int LaterWrites::element(const jit::Value* value) {
  const auto [entry, is_new] = elements_.try_emplace(value);
  if (is_new) {
    entry->second = classes_.add();
    births_.push_back(time_);
  }
  return entry->second;
}

void LaterWrites::unite(const jit::Value* a, const jit::Value* b) {
  if (holdsTensor(a) && holdsTensor(b)) {
    const int first = element(a);
    classes_.unite(first, element(b));
  }
}

void LaterWrites::visit(const jit::Block* block, int loop) {
  for (const jit::Value* input : block->inputs()) {
    element(input);
  }
  for (const jit::Node* node : block->nodes()) {
    visit(node, loop);
  }
}

void LaterWrites::visit(const jit::Node* node, int loop) {
  ++time_;
  for (const jit::Value* output : node->outputs()) {
    element(output);
  }
  if (const auto group = groups_.find(node); group != groups_.end()) {
    visitGroup(node, group->second, loop);
    return;
  }
  addWrites(node, loop);
  if (node->kind() == prim::Loop) {
    const int inner = static_cast<int>(loops_.size());
    loops_.push_back({time_, 0, loop});
    visit(node->blocks()[0], inner);
    loops_[inner].end = ++time_;
  } else {
    for (const jit::Block* block : node->blocks()) {
      visit(block, loop);
    }
  }
  addAliases(node);
}

void LaterWrites::visitGroup(const jit::Node* node, const OpenedGroup& group, int loop) {
  const jit::Graph& program = *group.program.graph;
  group_starts_[node] = time_;
  visit(program.block(), loop);
  group_ends_[node] = time_;
  for (size_t k = 0; k < program.inputs().size(); ++k) {
    unite(node->input(k + 1), program.inputs()[k]);
  }
  for (size_t k = 0; k < program.outputs().size(); ++k) {
    const jit::Value* output = program.outputs()[k];
    const jit::Value* list = isTensor(output) ? node->outputs().front() : node->outputs().back();
    unite(output, group.results[k] != nullptr ? group.results[k] : list);
  }
}

void LaterWrites::addAliases(const jit::Node* node) {
  if (isOneOf(node, {prim::GetAttr, prim::SetAttr})) {
    const jit::Value* held = node->kind() == prim::GetAttr ? node->output() : node->input(1);
    unite(attributes_.try_emplace(node->s(c10::attr::name), held).first->second, held);
  } else if (node->kind() == prim::Constant) {
    constants_.push_back(node->output());
  } else if (isOneOf(node, {prim::If, prim::Loop})) {
    forEachCarried(node, [this](const jit::Value* a, const jit::Value* b) { unite(a, b); });
  } else if (node->kind() == prim::ListUnpack && groups_.count(node->input()->node()) != 0) {
    const std::vector<const jit::Value*>& results = groups_.at(node->input()->node()).results;
    for (const jit::Value* output : node->outputs()) {
      if (output->offset() >= results.size() || results[output->offset()] != output) {
        unite(node->input(), output);
      }
    }
  } else if (!givesFreshTensors(node)) {
    std::vector<const jit::Value*> aliases;
    std::copy_if(node->outputs().begin(), node->outputs().end(), std::back_inserter(aliases), holdsTensor);
    const c10::FunctionSchema* schema = node->maybeSchema();
    const bool keeps_inputs = !aliases.empty() || (schema != nullptr && schema->is_mutable());
    for (size_t k = 0; keeps_inputs && k < node->inputs().size(); ++k) {
      if (holdsTensor(node->input(k)) && mayAliasInput(node, k)) {
        aliases.push_back(node->input(k));
      }
    }
    for (const jit::Value* alias : aliases) {
      unite(aliases.front(), alias);
    }
  }
}

void LaterWrites::addWrites(const jit::Node* node, int loop) {
  if (isOpaqueCall(node)) {
    for (const jit::Value* input : node->inputs()) {
      writes_.push_back({element(input), time_, loop});
      handed_out_.push_back(input);
      may_write_any_attribute_ = may_write_any_attribute_ || isObject(input);
    }
    return;
  }
  for (const jit::Value* target : writtenTensors(node)) {
    writes_.push_back({element(target), time_, loop, node->schema().is_mutable()});
  }
}

// A write inside a loop happens again until the loop ends, unless each trip writes to memory of its own.
void LaterWrites::findLastWrites() {
  std::vector<int> class_births = births_;
  for (int k = 0; k < static_cast<int>(births_.size()); ++k) {
    int& birth = class_births[classes_.find(k)];
    birth = std::min(birth, births_[k]);
  }
  for (const Write& write : writes_) {
    const int alias_class = classes_.find(write.element);
    int time = write.time;
    for (int loop = write.loop; loop != kNoLoop && class_births[alias_class] <= loops_[loop].start;) {
      time = loops_[loop].end;
      loop = loops_[loop].outer;
    }
    last_writes_[alias_class] = std::max(last_writes_[alias_class], time);
  }
}

// The caller may run the graph again before backward, so any write to memory that outlives a call comes after all.
void LaterWrites::addCaller(const jit::Graph& graph) {
  const auto outlive = [this](const jit::Value* value, bool is_written) {
    const int alias_class = classOf(value);
    escaping_.insert(alias_class);
    if (is_written || last_writes_.count(alias_class) != 0) {
      last_writes_[alias_class] = kAfterAll;
    }
  };
  // The caller may pass one tensor as two arguments, though hardly as a running statistic and as anything else.
  std::unordered_set<int> arguments;
  for (const jit::Value* input : graph.inputs()) {
    if (holdsTensor(input) && !isObject(input)) {
      arguments.insert(classOf(input));
    }
  }
  const bool writes_argument = std::any_of(writes_.begin(), writes_.end(), [&](const Write& write) {
    return write.is_declared && arguments.count(classes_.find(write.element)) != 0;
  });
  for (const jit::Value* input : graph.inputs()) {
    outlive(input, writes_argument);
  }
  for (const auto& attribute : attributes_) {
    outlive(attribute.second, may_write_any_attribute_);
  }
  for (const jit::Value* constant : constants_) {
    outlive(constant, /*is_written=*/false);
  }
  for (const jit::Value* output : graph.outputs()) {
    escaping_.insert(classOf(output));
  }
}

void LaterWrites::addBoundary(const jit::Graph& graph, const Lifetimes& boundary) {
  for (size_t k = 0; k < graph.inputs().size(); ++k) {
    if (boundary.ofInput(k) == Lifetime::Changes) {
      last_writes_[classOf(graph.inputs()[k])] = kAfterAll;
    }
  }
  for (size_t k = 0; k < graph.outputs().size(); ++k) {
    if (boundary.ofResult(k) == Lifetime::Changes) {
      last_writes_[classOf(graph.outputs()[k])] = kAfterAll;
    }
    if (!boundary.isInternal(k)) {
      handed_out_.push_back(graph.outputs()[k]);
    }
  }
}

}  // namespace tsfuser
