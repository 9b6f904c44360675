#pragma once

// What a graph does with its lists, dicts and attributes, and rewrites that keep those from cutting a group.

#include <optional>
#include <string>

#include "jit_pass/carve/placement.h"

namespace tsfuser {

// Whether a list that the node gives is sure to be a new one.
bool makesNewList(const torch::jit::Node* node);
// Whether the graph makes this list and gives it no second name, so that only the value's own uses read or change it.
bool isLocalList(const torch::jit::Value* list);
// Whether it is a constant, or a local list that nothing changes.
bool isFixedList(const torch::jit::Value* list);

// An op on an attribute, or on the entry of a dict under a constant string. The container is the op's first input.
struct NamedAccess {
  std::string name;  // an attribute and a key never have the same
  bool is_store = false;
};

std::optional<NamedAccess> namedAccessOf(const torch::jit::Node* node);
// Whether it is such a store, of a tensor, into a container that the graph's caller may see.
bool publishesTensor(const torch::jit::Node* node);

// Reads the attributes of modules as early as their values allow, and so outside of branches and loops.
void hoistAttributes(torch::jit::Graph& graph);

// Takes the tuples among the arguments and those attributes apart outside of the branches and loops that use the parts.
void hoistTupleParts(torch::jit::Graph& graph, Placement& placement);

// Replaces each read of an attribute or of a dict's entry with the value that is known to be there. Unless it
// `forwards_tensors`, a published tensor is not known until it has been read once.
void forwardStoredValues(torch::jit::Graph& graph, Placement& placement, bool forwards_tensors);

// Removes the dicts that the graph makes and only stores to, as their values would otherwise leave their groups.
void removeUnreadDicts(torch::jit::Graph& graph, Placement& placement);

// Replaces a store such as `sizes[0] = n`, into a local list of ints, with ops that give a new list.
void replaceIntegerStores(torch::jit::Graph& graph);

}  // namespace tsfuser
