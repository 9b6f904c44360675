#include "jit_pass/carve/containers.h"

#include <torch/csrc/jit/ir/constants.h>

#include <limits>

#include "jit_pass/carve/effects.h"
#include "jit_pass/script/fusible.h"
#include "jit_pass/script/graph_walk.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace aten = c10::aten;
namespace prim = c10::prim;
using c10::TypeKind;

// Whether a list that the node takes may become a result, or a part of one.
bool passesListsOn(const jit::Node* node) {
  return isOneOf(node, {prim::unchecked_cast, prim::unchecked_unwrap_optional, aten::_unwrap_optional,
                        prim::ListConstruct, prim::Loop});
}

bool changesList(const jit::Use& use) {
  return use.offset == 0 && isOneOf(use.user, {aten::append, aten::_set_item}) && !use.user->hasUses();
}

bool readsList(const jit::Use& use) {
  if (use.user->kind() == prim::ListUnpack) {
    return true;
  }
  const c10::FunctionSchema* schema = use.user->maybeSchema();
  if (schema == nullptr || passesListsOn(use.user)) {
    return false;
  }
  if (fusibleKind(use.user)) {
    return true;
  }
  const auto& formals = schema->arguments();
  return use.user->kind().is_aten() && use.offset < formals.size() && formals[use.offset].alias_info() == nullptr &&
         formals[use.offset].type()->kind() == TypeKind::ListType;
}

bool endsGraph(const jit::Use& use) {
  if (use.user->kind() == prim::TupleConstruct) {
    const jit::use_list& uses = use.user->output()->uses();
    return std::all_of(uses.begin(), uses.end(), endsGraph);
  }
  return use.user == use.user->owningGraph()->return_node();
}

bool holdsBarrier(jit::Node* outer) {
  bool found = false;
  forEachNode(outer, [&](const jit::Node* node) { found = found || isBarrier(node); });
  return found;
}

class AttributeHoister {
 public:
  explicit AttributeHoister(jit::Graph& graph) {
    for (const jit::Node* node : allNodes(graph)) {
      if (node->kind() == prim::SetAttr) {
        stored_.insert(node->s(c10::attr::name));
      }
    }
    std::copy_if(graph.inputs().begin(), graph.inputs().end(), std::inserter(modules_, modules_.end()),
                 [](const jit::Value* input) { return input->type()->is_module(); });
  }

  // Reads go to the start of the block, or else behind the last node that runs unknown code.
  void hoist(jit::Block* block) {
    jit::Node* last = nullptr;
    const std::vector<jit::Node*> nodes(block->nodes().begin(), block->nodes().end());
    for (jit::Node* outer : nodes) {
      if (holdsBarrier(outer)) {
        for (jit::Block* inner : outer->blocks()) {
          hoist(inner);
        }
        last = outer;
        continue;
      }
      std::vector<jit::Node*> reads;
      forEachNode(outer, [&](jit::Node* node) {
        if (node->kind() == prim::GetAttr && modules_.count(node->input()) > 0 &&
            stored_.count(node->s(c10::attr::name)) == 0) {
          reads.push_back(node);
          if (node->output()->type()->is_module()) {
            modules_.insert(node->output());
          }
        }
      });
      for (jit::Node* read : reads) {
        if (jit::Node* place = last != nullptr ? last->next() : block->nodes().front(); place != read) {
          read->moveBefore(place);
        }
        last = read;
      }
    }
  }

 private:
  std::unordered_set<std::string> stored_;
  // The values that are sure to be modules, whichever branches a call takes.
  std::unordered_set<const jit::Value*> modules_;
};

// The name of a dict's entry, if its key is a constant string.
std::optional<std::string> entryName(const jit::Value* key) {
  const std::optional<c10::IValue> constant = jit::toIValue(key);
  return constant && constant->isString() ? std::optional("[" + constant->toStringRef()) : std::nullopt;
}

// For each name, the container in which it was last read or stored, and its value there.
using KnownValues = std::unordered_map<std::string, std::pair<const jit::Value*, jit::Value*>>;

// Any two containers may be the same one, so a store makes its name unknown in all.
void forgetWhatChanges(jit::Node* outer, KnownValues& known) {
  forEachNode(outer, [&](const jit::Node* node) {
    if (const std::optional<NamedAccess> access = namedAccessOf(node)) {
      if (access->is_store) {
        known.erase(access->name);
      }
    } else if (isBarrier(node) || changesDict(node)) {
      known.clear();
    }
  });
}

void learnEntries(const jit::Node* dict, KnownValues& known) {
  KnownValues entries;
  for (size_t k = 0; k < dict->inputs().size(); k += 2) {
    const std::optional<std::string> name = entryName(dict->input(k));
    if (!name) {
      return;  // this key may repeat any other
    }
    entries[*name] = {dict->output(), dict->input(k + 1)};
  }
  entries.merge(known);
  known = std::move(entries);
}

void forwardIn(jit::Block* block, KnownValues known, Placement& placement, bool forwards_tensors) {
  const std::vector<jit::Node*> nodes(block->nodes().begin(), block->nodes().end());
  for (jit::Node* node : nodes) {
    forgetWhatChanges(node, known);
    for (jit::Block* inner : node->blocks()) {
      forwardIn(inner, known, placement, forwards_tensors);
    }
    if (node->kind() == prim::DictConstruct) {
      learnEntries(node, known);
    }
    const std::optional<NamedAccess> access = namedAccessOf(node);
    if (!access || (!forwards_tensors && publishesTensor(node))) {
      continue;
    }
    const auto entry = known.find(access->name);
    const bool is_known = entry != known.end() && entry->second.first == node->input(0);
    jit::Value* value = nullptr;
    if (node->kind() == aten::__contains__) {
      const jit::WithInsertPoint before(node);
      value = is_known ? block->owningGraph()->insertConstant(true) : nullptr;
    } else if (is_known &&
               *c10::unshapedType(entry->second.second->type()) == *c10::unshapedType(node->output()->type())) {
      value = entry->second.second;
    } else {
      known[access->name] = {node->input(0), access->is_store ? node->inputs().back() : node->output()};
    }
    if (value != nullptr) {
      placement.replace(node->output(), value);
      node->destroy();
    }
  }
}

// The position in a tuple that the node's first result comes from, if the node only takes parts out.
std::optional<int64_t> firstPartTaken(const jit::Node* node) {
  if (node->kind() == prim::TupleUnpack) {
    return 0;
  }
  return node->kind() == prim::TupleIndex ? jit::constant_as<int64_t>(node->input(1)) : std::nullopt;
}

void hoistPartsOf(jit::Value* tuple, Placement& placement) {
  if (tuple->type()->kind() != TypeKind::TupleType) {
    return;
  }
  jit::Node* parts = nullptr;
  for (const jit::Use& use : jit::use_list(tuple->uses())) {
    const std::optional<int64_t> first = firstPartTaken(use.user);
    if (!first || *first < 0 || use.user->owningBlock() == tuple->node()->owningBlock()) {
      continue;
    }
    parts = parts != nullptr ? parts : tuple->owningGraph()->createTupleUnpack(tuple)->insertAfter(tuple->node());
    for (jit::Value* part : use.user->outputs()) {
      placement.replace(part, parts->output(*first + part->offset()));
    }
    use.user->destroy();
  }
  for (size_t k = 0; parts != nullptr && k < parts->outputs().size(); ++k) {
    hoistPartsOf(parts->output(k), placement);
  }
}

// The list that `store` leaves, as a new one.
jit::Value* listAfter(jit::Node* store, int64_t position) {
  jit::Graph& graph = *store->owningGraph();
  const jit::WithInsertPoint before(store);
  const auto insert = [&](c10::Symbol kind, c10::ArrayRef<jit::NamedValue> arguments) {
    return graph.insert(kind, arguments, {}, store->sourceRange());
  };
  const c10::IValue none;
  jit::Value* list = store->input(0);
  // Reading the old element raises the store's error if there is none.
  jit::Value* old_element = insert(aten::__getitem__, {list, position});
  jit::Value* both = graph.insertNode(graph.createList(c10::IntType::get(), {old_element, store->input(2)}))->output();
  jit::Value* front = insert(aten::add, {insert(aten::slice, {list, none, position}), insert(aten::slice, {both, 1})});
  if (position == -1) {
    return front;
  }
  return insert(aten::add, {front, insert(aten::slice, {list, position + 1})});
}

}  // namespace

bool makesNewList(const jit::Node* node) {
  return node->kind() == prim::ListConstruct ||
         (fusibleKind(node) && !passesListsOn(node) && !isOneOf(node, {aten::__getitem__, prim::ListUnpack}));
}

bool isLocalList(const jit::Value* list) {
  return list->type()->kind() == TypeKind::ListType && makesNewList(list->node()) &&
         std::all_of(list->uses().begin(), list->uses().end(),
                     [](const jit::Use& use) { return changesList(use) || readsList(use) || endsGraph(use); });
}

bool isFixedList(const jit::Value* list) {
  return list->node()->kind() == prim::Constant ||
         (isLocalList(list) && std::none_of(list->uses().begin(), list->uses().end(), changesList));
}

std::optional<NamedAccess> namedAccessOf(const jit::Node* node) {
  if (isOneOf(node, {prim::GetAttr, prim::SetAttr})) {
    return NamedAccess{"." + node->s(c10::attr::name), node->kind() == prim::SetAttr};
  }
  if (!isOneOf(node, {aten::__getitem__, aten::_set_item, aten::__contains__}) ||
      node->input(0)->type()->kind() != TypeKind::DictType) {
    return std::nullopt;
  }
  const std::optional<std::string> name = entryName(node->input(1));
  return name ? std::optional(NamedAccess{*name, node->kind() == aten::_set_item}) : std::nullopt;
}

bool publishesTensor(const jit::Node* node) {
  const std::optional<NamedAccess> access = namedAccessOf(node);
  if (!access || !access->is_store || !mayHoldTensor(*node->inputs().back()->type())) {
    return false;
  }
  const jit::use_list& uses = node->input(0)->uses();
  return node->input(0)->node()->kind() != prim::DictConstruct ||
         !std::all_of(uses.begin(), uses.end(), [](const jit::Use& use) {
           return use.offset == 0 && isOneOf(use.user, {aten::__getitem__, aten::_set_item, aten::__contains__});
         });
}

void hoistAttributes(jit::Graph& graph) {
  AttributeHoister(graph).hoist(graph.block());
}

void hoistTupleParts(jit::Graph& graph, Placement& placement) {
  std::vector<jit::Node*> sources{graph.param_node()};
  std::copy_if(graph.nodes().begin(), graph.nodes().end(), std::back_inserter(sources),
               [](const jit::Node* node) { return node->kind() == prim::GetAttr; });
  for (jit::Node* source : sources) {
    for (jit::Value* value : source->outputs()) {
      hoistPartsOf(value, placement);
    }
  }
}

void forwardStoredValues(jit::Graph& graph, Placement& placement, bool forwards_tensors) {
  forwardIn(graph.block(), {}, placement, forwards_tensors);
}

void removeUnreadDicts(jit::Graph& graph, Placement& placement) {
  const auto is_store = [](const jit::Use& use) { return use.offset == 0 && use.user->kind() == aten::_set_item; };
  std::vector<jit::Node*> dicts = allNodes(graph);
  dicts.erase(
      std::remove_if(dicts.begin(), dicts.end(), [](auto* node) { return node->kind() != prim::DictConstruct; }),
      dicts.end());
  for (jit::Node* dict : dicts) {
    const jit::use_list uses = dict->output()->uses();
    if (std::all_of(uses.begin(), uses.end(), is_store)) {
      std::for_each(uses.begin(), uses.end(), [](const jit::Use& use) { use.user->destroy(); });
      placement.forget(dict->output());
      dict->destroy();
    }
  }
}

void replaceIntegerStores(jit::Graph& graph) {
  for (jit::Node* node : allNodes(graph)) {
    // In the list's own block, the store is sure to have run before each later use.
    if (node->kind() != aten::_set_item || *node->input(0)->type() != *c10::ListType::ofInts() ||
        node->input(0)->node()->owningBlock() != node->owningBlock() || !isLocalList(node->input(0))) {
      continue;
    }
    const std::optional<int64_t> position = jit::constant_as<int64_t>(node->input(1));
    const jit::use_list& uses = node->input(0)->uses();
    // A tuple that already holds the list would not see the new one.
    const auto holds = [&](const jit::Use& use) { return endsGraph(use) && use.user->isBefore(node); };
    if (position && *position < std::numeric_limits<int64_t>::max() && std::none_of(uses.begin(), uses.end(), holds)) {
      node->input(0)->replaceAllUsesAfterNodeWith(node, listAfter(node, *position));
      node->destroy();
    }
  }
}

}  // namespace tsfuser
