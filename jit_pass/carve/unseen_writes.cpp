#include "jit_pass/carve/unseen_writes.h"

#include <map>

#include "fuser/disjoint_sets.h"
#include "jit_pass/carve/effects.h"
#include "jit_pass/script/fusible.h"
#include "jit_pass/script/graph_walk.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace aten = c10::aten;
namespace prim = c10::prim;

bool takesData(const jit::Node* node) {
  static const c10::Symbol data = c10::Symbol::prim("data");
  return node->kind() == data;
}

// The values that the graph itself makes aliases of one another. Unlike EffectAnalysis, it keeps a module's attributes
// apart: one buffer that is written must not cost the readers of all the others their fusion.
class Aliases {
 public:
  explicit Aliases(const std::vector<jit::Node*>& nodes) {
    for (const jit::Node* node : nodes) {
      analyze(node);
    }
  }

  int classOf(const jit::Value* value) {
    const auto [entry, is_new] = elements_.try_emplace(value);
    return is_new ? entry->second = classes_.add() : classes_.find(entry->second);
  }

 private:
  void unite(const jit::Value* a, const jit::Value* b) {
    if (mayHoldTensor(*a->type()) && mayHoldTensor(*b->type())) {
      classes_.unite(classOf(a), classOf(b));
    }
  }

  void analyze(const jit::Node* node) {
    if (isOneOf(node, {prim::GetAttr, prim::SetAttr})) {
      const jit::Value* held = node->kind() == prim::GetAttr ? node->output() : node->input(1);
      unite(attributes_.try_emplace({classOf(node->input(0)), node->s(c10::attr::name)}, held).first->second, held);
    } else if (isOneOf(node, {prim::If, prim::Loop})) {
      forEachCarried(node, [this](const jit::Value* a, const jit::Value* b) { unite(a, b); });
    } else {
      for (const jit::Value* source : sourcesOf(node)) {
        for (const jit::Value* output : node->outputs()) {
          unite(source, output);
        }
      }
    }
  }

  static c10::ArrayRef<const jit::Value*> sourcesOf(const jit::Node* node) {
    if (isOneOf(node, {prim::ListConstruct, prim::ListUnpack, prim::TupleConstruct, prim::TupleUnpack, prim::TupleIndex,
                       prim::DictConstruct, prim::unchecked_cast, aten::append})) {
      return node->inputs();
    }
    const c10::FunctionSchema* schema = node->maybeSchema();
    const bool gives_alias =
        takesData(node) || fusibleKind(node) == OpKind::View ||
        (schema != nullptr && !schema->returns().empty() && schema->returns()[0].alias_info() != nullptr);
    return node->inputs().slice(0, gives_alias && !node->inputs().empty() ? 1 : 0);
  }

  DisjointSets classes_;
  std::unordered_map<const jit::Value*, int> elements_;
  std::map<std::pair<int, std::string>, const jit::Value*> attributes_;
};

enum class Role : uint8_t { Operand, Target, Statistic };

Role roleOf(const jit::Node* node, size_t k) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  if (schema == nullptr || k >= schema->arguments().size()) {
    return Role::Operand;
  }
  const c10::Argument& formal = schema->arguments()[k];
  if (formal.name() == "running_mean" || formal.name() == "running_var") {
    return Role::Statistic;
  }
  return formal.alias_info() != nullptr && formal.alias_info()->isWrite() ? Role::Target : Role::Operand;
}

// The alias classes that change without autograd noticing. A norm updates its running statistics without a new version.
// And `x.data` has a version counter of its own, so a write to either of `x` and `x.data` goes unnoticed in the other.
std::unordered_set<int> classesWrittenUnseen(const std::vector<jit::Node*>& nodes, Aliases& aliases) {
  std::unordered_set<int> with_data;
  for (const jit::Node* node : nodes) {
    if (takesData(node) || node->kind() == aten::set_data) {
      with_data.insert(aliases.classOf(node->input(0)));
    }
  }
  std::unordered_set<int> written;
  for (const jit::Node* node : nodes) {
    for (size_t k = 0, count = writesTensor(node) ? node->inputs().size() : 0; k < count; ++k) {
      const Role role = roleOf(node, k);
      const int alias_class = aliases.classOf(node->input(k));
      if (mayHoldTensor(*node->input(k)->type()) &&
          (role == Role::Statistic || (role == Role::Target && with_data.count(alias_class) > 0))) {
        written.insert(alias_class);
      }
    }
  }
  return written;
}

}  // namespace

std::unordered_set<const jit::Node*> findReadersOfUnseenWrites(jit::Graph& graph) {
  const std::vector<jit::Node*> nodes = allNodes(graph);
  Aliases aliases(nodes);
  const std::unordered_set<int> written = classesWrittenUnseen(nodes, aliases);
  std::unordered_set<const jit::Node*> readers;
  for (const jit::Node* node : nodes) {
    for (size_t k = 0; k < node->inputs().size(); ++k) {
      if (written.count(aliases.classOf(node->input(k))) > 0 && roleOf(node, k) == Role::Operand) {
        const OpKind kind = fusibleKind(node).value_or(OpKind::Host);
        if (kind != OpKind::Host && kind != OpKind::View) {
          readers.insert(node);
        }
      }
    }
  }
  return readers;
}

}  // namespace tsfuser
