#include <algorithm>

#include "fuser/index/lanes.h"
#include "fuser/index/polynomial.h"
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

// 1 if `index` plainly never falls as `lane` grows, -1 if it plainly never rises, and otherwise 0.
int directionOf(const Index& index, const Index& lane) {
  int direction = 0;
  for (const auto& [scale, monomial] : hostMultiples(index)) {
    if (!dependsOn(monomial, lane)) {
      continue;
    }
    const Indices& operands = monomial.node()->operands;
    const bool is_quotient = isKind(monomial, IndexKind::Divide) && operands[1].isHost() && operands[1].lowest() > 0;
    const int own = monomial == lane ? 1 : is_quotient ? directionOf(operands[0], lane) : 0;
    const int sign = scale.lowest() >= 0 ? 1 : scale.highest() <= 0 ? -1 : 0;
    if (own * sign == 0 || direction * sign * own < 0) {
      return 0;
    }
    direction = sign * own;
  }
  return direction;
}

// `condition`, or that `loop` is at one of the first steps, in which it plainly holds.
Index waivedWhileSure(const Index& condition, const Statement& loop) {
  int64_t sure = 0;
  while (sure < loop.value.constant() && withValue(condition, loop.variable, sure) == 1) {
    ++sure;
  }
  return sure == 0 ? condition : anyOf({loop.variable < sure, condition});
}

void waiveWithin(Block& block, const Statement& loop) {
  for (Statement& each : block) {
    if (each.kind == Kind::If) {
      Indices parts = conjuncts(each.value);
      for (Index& part : parts) {
        part = dependsOn(part, loop.variable) ? waivedWhileSure(part, loop) : part;
      }
      each.value = allOf(parts);
    }
    waiveWithin(each.body, loop);
  }
}

}  // namespace

Index holdsInAllLanes(const Index& condition, const Index& lane, int64_t lanes) {
  Indices conditions;
  for (const Index& part : conjuncts(condition)) {
    // A bound on something that moves one way needs testing at one end only.
    const int direction = isKind(part, IndexKind::IsNegative) ? directionOf(part.node()->operands[0], lane) : 0;
    const bool is_one_test = direction != 0 || !dependsOn(part, lane);
    for (int64_t k = 0; k < (is_one_test ? 1 : lanes); ++k) {
      conditions.push_back(withValue(part, lane, direction > 0 ? lanes - 1 : k));
    }
  }
  return allOf(conditions);
}

void waivePredicates(Block& block) {
  for (Statement& each : block) {
    if (each.kind == Kind::Loop && each.loop_type == ParallelType::Unroll && each.value.isConstant()) {
      waiveWithin(each.body, each);
    }
    waivePredicates(each.body);
  }
}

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
    if (each.kind == Kind::If && last != out.rend() && last->kind == Kind::If && last->value == each.value &&
        !hasBarrier(last->body)) {
      append(last->body, std::move(each.body));
      append(last->otherwise, std::move(each.otherwise));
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
