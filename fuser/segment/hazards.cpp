#include "fuser/segment/hazards.h"

#include <algorithm>

#include "fuser/index/bounds.h"
#include "fuser/index/polynomial.h"

namespace tsfuser::segment {
namespace {

bool isBelow(const Index& a, const Index& b) {
  const std::optional<Index> most = upperBound(a);
  const std::optional<Index> least = lowerBound(b);
  return most && least && most->hint() < least->hint() && holds(*most < *least);
}

bool areApart(const Index& a, const Index& b) {
  return isBelow(a, b) || isBelow(b, a);
}

// Whether the addresses `a` and `b` never meet, at whatever points. Their ranges may be apart, or else their remainders
// by a stride, as for two columns of one matrix.
bool areDisjoint(const Index& a, const Index& b) {
  const std::vector<HostMultiple> parts = hostMultiples(b);
  return areApart(a, b) || std::any_of(parts.begin(), parts.end(), [&](const HostMultiple& part) {
           return part.monomial != 1 && part.scale.lowest() > 1 && b % part.scale != b &&
                  areDisjoint(a % part.scale, b % part.scale);
         });
}

// Whether only the thread that makes `store` needs the value of `load`. One thread makes a store that is made once for
// each row, and the other threads of the row might load the element after that.
bool staysInThread(const KernelGraph& graph, const KernelNodes& live, const KernelNode& load, const KernelNode& store) {
  if (store.axes == graph.all()) {
    return true;
  }
  std::unordered_set<const KernelNode*> dependents{&load};
  for (const KernelNode* node : live) {
    if (std::any_of(node->operands.begin(), node->operands.end(),
                    [&](const KernelNode* x) { return dependents.count(x) != 0; })) {
      if ((node->axes & ~store.axes) != 0 || node->is<node::Reduce>() || node->is<node::Check>()) {
        return false;
      }
      dependents.insert(node);
    }
  }
  return true;
}

}  // namespace

bool loadsComeFirst(const KernelGraph& graph, const GlobalBuffer* buffer) {
  const KernelNodes live = graph.live();
  KernelNodes loads;
  KernelNodes stores;
  for (const KernelNode* node : live) {
    if (node->access() != nullptr && node->buffer() == buffer) {
      (node->is<node::Load>() ? loads : stores).push_back(node);
    }
  }
  for (const KernelNode* store : stores) {
    for (const KernelNode* load : loads) {
      const node::Access& read = *load->access();
      const node::Access& written = *store->access();
      // A thread whose store is predicated off may read the element of another.
      const bool is_own = read.address == written.address && read.predicate == written.predicate &&
                          load->axes == store->axes && !store->isAtomic() && staysInThread(graph, live, *load, *store);
      if (!is_own && !areDisjoint(read.address, written.address)) {
        return false;
      }
    }
  }
  return true;
}

bool meetsOnlyInThread(const KernelGraph& graph, const KernelNode& store) {
  const Index& address = store.access()->address;
  return std::all_of(graph.roots().begin(), graph.roots().end(), [&](const KernelNode* other) {
    return !other->is<node::Store>() || other->buffer() != store.buffer() ||
           (other->access()->address == address && other->axes == store.axes) ||
           areDisjoint(other->access()->address, address);
  });
}

}  // namespace tsfuser::segment
