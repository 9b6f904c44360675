#include <algorithm>

#include "fuser/lower/passes.h"

namespace tsfuser::lower {
namespace {

using Kind = Statement::Kind;

bool isPlainIf(const Statement& each) {
  return each.kind == Kind::If && each.otherwise.empty();
}

bool hasBarrier(const Block& block) {
  bool found = false;
  forEachStatement(block, [&](const Statement& each) { found = found || each.kind == Kind::Barrier; });
  return found;
}

void hoistFrom(Statement loop, Block& out) {
  // Whatever comes first in the body reads a buffer that was written before the loop.
  Block& body = loop.body;
  const auto variant = std::find_if(body.begin(), body.end(), [&](const Statement& each) {
    return each.kind != Kind::Bind || dependsOn(each.operands[0].index, loop.variable);
  });
  std::move(body.begin(), variant, std::back_inserter(out));
  body.erase(body.begin(), variant);

  Indices outside;
  if (body.size() == 1 && isPlainIf(body[0])) {
    Indices inside;
    for (const Index& condition : conjuncts(body[0].value)) {
      (dependsOn(condition, loop.variable) ? inside : outside).push_back(condition);
    }
    Block tested = std::move(body[0].body);
    body.clear();
    appendIf(body, allOf(inside), std::move(tested));
  }
  Block whole;
  whole.push_back(std::move(loop));
  appendIf(out, allOf(outside), std::move(whole));
}

}  // namespace

void hoistPredicates(Block& block) {
  Block out;
  for (Statement& each : block) {
    hoistPredicates(each.body);
    if (each.kind == Kind::Loop) {
      hoistFrom(std::move(each), out);
    } else {
      out.push_back(std::move(each));
    }
  }
  block = std::move(out);
}

void mergePredicates(Block& block) {
  Block out;
  for (Statement& each : block) {
    const auto last =
        std::find_if(out.rbegin(), out.rend(), [](const Statement& x) { return x.kind != Kind::Allocate; });
    if (isPlainIf(each) && last != out.rend() && isPlainIf(*last) && last->value == each.value &&
        !hasBarrier(last->body)) {
      append(last->body, std::move(each.body));
      std::rotate(last.base() - 1, last.base(), out.end());
    } else {
      out.push_back(std::move(each));
    }
  }
  for (Statement& each : out) {
    mergePredicates(each.body);
  }
  block = std::move(out);
}

}  // namespace tsfuser::lower
