#include "jit_pass/carve/effects.h"

#include <torch/csrc/jit/ir/constants.h>

#include "jit_pass/carve/containers.h"
#include "jit_pass/script/fusible.h"
#include "jit_pass/script/graph_walk.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace aten = c10::aten;
namespace prim = c10::prim;
using c10::TypeKind;

// The alias class of every value that the graph's caller may hold too.
constexpr int kOutside = 0;

// Locations are numbered. Each alias class has two: the elements of its tensors, and the entries of its lists and
// dicts. A local list has the entries of a class of its own. The others are negative.
constexpr int kGenerator = -1;
// What an op writes that may change any key of a dict.
constexpr int kAnyKey = -2;

int elementsOfClass(int alias_class) {
  return 2 * alias_class;
}

int entriesOfClass(int alias_class) {
  return 2 * alias_class + 1;
}

// Two names that share a location only keep an order that they need not keep.
int locationOf(const NamedAccess& access) {
  return kAnyKey - 1 - static_cast<int>(std::hash<std::string>()(access.name) % (1U << 30U));
}

// Whether it only puts values into a container or takes them out, and so looks at no tensor.
bool movesEntries(const jit::Node* node) {
  return isOneOf(node, {aten::__getitem__, aten::_set_item, aten::append, aten::len}) && !isTensor(node->input(0));
}

template <typename Predicate>
bool anyContained(const c10::Type& type, const Predicate& predicate) {
  const auto contained = type.containedTypes();
  return std::any_of(contained.begin(), contained.end(), [&](const c10::TypePtr& inner) { return predicate(*inner); });
}

bool isMutable(const c10::Type& type) {
  return type.kind() == TypeKind::ListType || type.kind() == TypeKind::DictType || mayHoldTensor(type) ||
         anyContained(type, isMutable);
}

// Whether one of the two could be the other, or a part of it.
bool typesMayAlias(const jit::Value* a, const jit::Value* b) {
  return isMutable(*a->type()) && isMutable(*b->type()) && (!isTensor(a) || mayHoldTensor(*b->type())) &&
         (!isTensor(b) || mayHoldTensor(*a->type()));
}

Ordering orderingOf(const jit::Node* node) {
  if (isLiteral(node) ||
      isOneOf(node, {prim::GetAttr, prim::TupleConstruct, prim::TupleUnpack, prim::TupleIndex, prim::ListConstruct,
                     prim::DictConstruct, prim::profile, prim::profile_ivalue})) {
    return Ordering::Plumbing;
  }
  if (isOneOf(node, {prim::RaiseException, prim::Print, aten::warn})) {
    return Ordering::Fence;
  }
  if (isOneOf(node, {prim::If, prim::Loop, prim::ListUnpack, prim::ConstantChunk, prim::unchecked_cast,
                     prim::isinstance, prim::AutogradZero, prim::SetAttr}) ||
      fusibleKind(node)) {
    return Ordering::Plain;
  }
  // The schemas of other namespaces do not tell all: collectives, for one, must keep their order.
  const bool is_known = (node->kind().is_aten() || node->kind().is_prim()) && node->maybeSchema() != nullptr &&
                        node->blocks().empty() && !node->hasAttribute(c10::attr::Subgraph);
  return is_known && !node->hasSideEffects() ? Ordering::Plain : Ordering::Barrier;
}

struct Write {
  const jit::Value* target;
  bool to_elements;  // or else only to a container's entries
};

std::vector<Write> writesOf(const jit::Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  if (schema == nullptr) {
    return {};
  }
  std::vector<Write> writes;
  for (size_t k = 0; k < std::min(schema->arguments().size(), node->inputs().size()); ++k) {
    const c10::Argument& formal = schema->arguments()[k];
    // The schemas of the norms do not show that training updates the running statistics.
    bool is_written = formal.name() == "running_mean" || formal.name() == "running_var";
    if (is_written) {
      const jit::Value* training = inputNamed(node, "training");
      training = training != nullptr ? training : inputNamed(node, "use_input_stats");
      is_written =
          training == nullptr ? propertiesOf(node).updates_statistics : jit::constant_as<bool>(training).value_or(true);
    }
    is_written |= formal.alias_info() != nullptr && formal.alias_info()->isWrite();
    if (is_written && !node->input(k)->mustBeNone()) {
      writes.push_back({node->input(k), mayHoldTensor(*formal.type())});
    }
  }
  return writes;
}

}  // namespace

bool isBarrier(const jit::Node* node) {
  return orderingOf(node) == Ordering::Barrier;
}

bool changesDict(const jit::Node* node) {
  const std::vector<Write> writes = writesOf(node);
  return std::any_of(writes.begin(), writes.end(),
                     [](const Write& write) { return write.target->type()->kind() == TypeKind::DictType; });
}

bool mayHoldTensor(const c10::Type& type) {
  const TypeKind kind = type.kind();
  return kind == TypeKind::TensorType || kind == TypeKind::AnyType || kind == TypeKind::ClassType ||
         kind == TypeKind::InterfaceType || kind == TypeKind::PyObjectType || anyContained(type, mayHoldTensor);
}

bool holdsTensor(const jit::Value* value) {
  return mayHoldTensor(*value->type());
}

bool givesFreshTensors(const jit::Node* node) {
  return fusibleKind(node) == OpKind::Compute ||
         (propertiesOf(node).kind == OpKind::Library && (!propertiesOf(node).accepts || fusibleKind(node)));
}

std::vector<const jit::Value*> writtenTensors(const jit::Node* node) {
  std::vector<const jit::Value*> tensors;
  for (const Write& write : writesOf(node)) {
    if (write.to_elements) {
      tensors.push_back(write.target);
    }
  }
  return tensors;
}

bool writesTensor(const jit::Node* node) {
  return !writtenTensors(node).empty();
}

EffectAnalysis::EffectAnalysis(jit::Graph& graph) : classes_(1) {
  for (const jit::Value* input : graph.inputs()) {
    elements_.emplace(input, kOutside);
  }
  const std::vector<jit::Node*> nodes = allNodes(graph);
  for (jit::Node* node : nodes) {
    analyze(node);
    for (const jit::Value* output : node->outputs()) {
      if (isLocalList(output)) {
        local_lists_.emplace(output, entriesOfClass(classes_.add()));
      }
    }
  }
  for (const jit::Node* node : nodes) {
    for (const Write& write : writesOf(node)) {
      if (!isTensor(write.target)) {
        changed_entries_.insert(entriesOf(write.target));
      }
    }
  }
}

int EffectAnalysis::element(const jit::Value* value) {
  const auto [entry, is_new] = elements_.try_emplace(value);
  return is_new ? entry->second = classes_.add() : entry->second;
}

void EffectAnalysis::unite(const jit::Value* a, const jit::Value* b) {
  if (typesMayAlias(a, b)) {
    classes_.unite(element(a), element(b));
  }
}

int EffectAnalysis::classOf(const jit::Value* value) const {
  const auto found = elements_.find(value);
  return classes_.find(found != elements_.end() ? found->second : kOutside);
}

// Joins the classes of the values that `node` may make aliases of one another.
void EffectAnalysis::analyze(jit::Node* node) {
  const auto escape = [&](const jit::Value* value) {
    if (isMutable(*value->type())) {
      classes_.unite(kOutside, element(value));
    }
  };
  for (const jit::Value* output : node->outputs()) {
    element(output);
  }
  if (node->kind() == prim::Constant) {
    if (mayHoldTensor(*node->output()->type())) {
      escape(node->output());
    }
  } else if (isOneOf(node, {prim::If, prim::Loop})) {
    forEachCarried(node, [this](const jit::Value* a, const jit::Value* b) { unite(a, b); });
  } else if (isBarrier(node) || node->kind() == prim::SetAttr) {
    forEachOperand(node, escape);
    std::for_each(node->outputs().begin(), node->outputs().end(), escape);
  } else if (!givesFreshTensors(node)) {
    const std::optional<OpKind> kind = fusibleKind(node);
    // A write may also store its other operands in its target, as `append` and `set_` do.
    std::vector<const jit::Value*> holders(node->outputs().begin(), node->outputs().end());
    if (!kind) {
      for (const Write& write : writesOf(node)) {
        holders.push_back(write.target);
      }
    }
    const size_t sources = kind && kind != OpKind::Host ? 1 : node->inputs().size();
    for (const jit::Value* holder : holders) {
      for (const jit::Value* input : node->inputs().slice(0, std::min(sources, node->inputs().size()))) {
        unite(holder, input);
      }
    }
  }
}

bool EffectAnalysis::isChanged(const jit::Value* container) const {
  return changed_entries_.count(entriesOf(container)) > 0;
}

bool EffectAnalysis::mayBeCallers(const jit::Value* value) const {
  return classOf(value) == classes_.find(kOutside);
}

int EffectAnalysis::elementsOf(const jit::Value* tensor) const {
  return elementsOfClass(classOf(tensor));
}

int EffectAnalysis::entriesOf(const jit::Value* container) const {
  const auto local = local_lists_.find(container);
  return local != local_lists_.end() ? local->second : entriesOfClass(classOf(container));
}

void EffectAnalysis::addReads(const jit::Node* node, Effects& effects) const {
  if (const std::optional<NamedAccess> access = namedAccessOf(node)) {
    (access->is_store ? effects.writes : effects.reads).push_back(locationOf(*access));
    if (node->kind().is_aten()) {
      effects.reads.push_back(kAnyKey);
    }
    return;
  }
  const bool reads_elements = orderingOf(node) != Ordering::Plumbing && !movesEntries(node);
  for (const jit::Value* input : node->inputs()) {
    if (reads_elements && mayHoldTensor(*input->type())) {
      effects.reads.push_back(elementsOf(input));
    }
    if (!isTensor(input) && isMutable(*input->type())) {
      effects.reads.push_back(entriesOf(input));
      // A container may hold others, whose entries are those of its class.
      if (anyContained(*input->type(), [](const c10::Type& inner) { return !inner.containedTypes().empty(); })) {
        effects.reads.push_back(entriesOfClass(classOf(input)));
      }
    }
  }
}

void EffectAnalysis::addWrites(const jit::Node* node, Effects& effects) const {
  for (const Write& write : writesOf(node)) {
    if (write.to_elements) {
      effects.writes.push_back(elementsOf(write.target));
    }
    if (!isTensor(write.target)) {
      effects.writes.push_back(entriesOf(write.target));
    }
  }
  if (changesDict(node) && !namedAccessOf(node)) {
    effects.writes.push_back(kAnyKey);
  }
}

Effects EffectAnalysis::effectsOf(jit::Node* outer) const {
  Effects effects;
  forEachNode(outer, [&](const jit::Node* node) {
    const Ordering ordering = orderingOf(node);
    effects.ordering = std::max(effects.ordering, ordering);
    addReads(node, effects);
    addWrites(node, effects);
    if (ordering == Ordering::Plain && (fusibleKind(node) == OpKind::Random || node->isNondeterministic())) {
      effects.writes.push_back(kGenerator);
    }
  });
  return effects;
}

}  // namespace tsfuser
