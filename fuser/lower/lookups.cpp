#include <algorithm>

#include "fuser/lower/passes.h"

namespace tsfuser::lower {
namespace {

void dropRepeated(Block& block, Indices& in_scope) {
  const size_t outside = in_scope.size();
  Block out;
  for (Statement& each : block) {
    if (const Lookup* lookup = each.as<Lookup>()) {
      if (std::count(in_scope.begin(), in_scope.end(), lookup->variable) != 0) {
        continue;
      }
      in_scope.push_back(lookup->variable);
    } else if (Block* body = bodyOf(each)) {
      dropRepeated(*body, in_scope);
    }
    out.push_back(std::move(each));
  }
  in_scope.resize(outside);
  block = std::move(out);
}

}  // namespace

void dropRepeatedLookups(Block& block) {
  Indices in_scope;
  dropRepeated(block, in_scope);
}

}  // namespace tsfuser::lower
