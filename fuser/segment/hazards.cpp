#include "fuser/segment/hazards.h"

#include <algorithm>

#include "fuser/index/bounds.h"
#include "fuser/index/polynomial.h"

namespace tsfuser::segment {
namespace {

using schedule::Value;

bool isBelow(const Index& a, const Index& b) {
  const std::optional<Index> most = upperBound(a);
  const std::optional<Index> least = lowerBound(b);
  return most && least && most->hint() < least->hint() && holds(*most < *least);
}

bool areApart(const Index& a, const Index& b) {
  return isBelow(a, b) || isBelow(b, a);
}

// Whether no two points give the same address. Columns of one matrix are apart in their remainders by the row's length.
bool areDisjoint(const Index& a, const Index& b) {
  const std::vector<HostMultiple> parts = hostMultiples(b);
  return areApart(a, b) || std::any_of(parts.begin(), parts.end(), [&](const HostMultiple& part) {
           return part.monomial != 1 && part.scale.lowest() > 1 && areApart(a % part.scale, b % part.scale);
         });
}

// Whether every use of `load` ends in a thread that `store` is also made by, and not in all the threads of a row.
bool staysInThread(const schedule::KernelGraph& graph, const schedule::Values& live, const Value& load,
                   const Value& store) {
  if (store.axes == graph.all()) {
    return true;
  }
  std::unordered_set<const Value*> reached{&load};
  for (const Value* value : live) {
    if (std::any_of(value->operands.begin(), value->operands.end(),
                    [&](const Value* x) { return reached.count(x) != 0; })) {
      if ((value->axes & ~store.axes) != 0 || value->kind == Value::Kind::Reduce || value->kind == Value::Kind::Check) {
        return false;
      }
      reached.insert(value);
    }
  }
  return true;
}

}  // namespace

bool loadsComeFirst(const schedule::KernelGraph& graph, const schedule::Array* array) {
  const schedule::Values live = graph.live();
  for (const Value* store : live) {
    for (const Value* load : store->kind == Value::Kind::Store && store->array == array ? live : schedule::Values{}) {
      if (load->kind != Value::Kind::Load || load->array != array) {
        continue;
      }
      // A thread whose store is guarded off may read the element of another.
      const bool is_own = load->index == store->index && load->guard == store->guard && load->axes == store->axes &&
                          store->op == Op::Copy && staysInThread(graph, live, *load, *store);
      if (!is_own && !areDisjoint(load->index, store->index)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace tsfuser::segment
