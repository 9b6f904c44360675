#include <algorithm>

#include "fuser/index/lanes.h"
#include "fuser/index/polynomial.h"
#include "fuser/lower/passes.h"

namespace tsfuser::lower {
namespace {

bool hasBarrier(const Block& block) {
  bool found = false;
  forEachStatement(block, [&](const Statement& each) { found = found || each.is<Barrier>(); });
  return found;
}

// Appends `loop` to `out`, with the look-ups and the parts of a predicate that do not change in it moved before it.
void hoistFrom(Loop loop, Block& out) {
  // A look-up at the very start of the body reads a buffer that was written before the loop.
  Block& body = loop.body;
  const auto first_kept = std::find_if(body.begin(), body.end(), [&](const Statement& each) {
    return !each.is<Lookup>() || dependsOn(each.as<Lookup>()->source.index, loop.variable);
  });
  std::move(body.begin(), first_kept, std::back_inserter(out));
  body.erase(body.begin(), first_kept);

  Indices outside;
  if (If* test = body.size() == 1 ? body[0].as<If>() : nullptr; test != nullptr && test->otherwise.empty()) {
    Indices inside;
    for (const Index& part : conjuncts(test->predicate)) {
      (dependsOn(part, loop.variable) ? inside : outside).push_back(part);
    }
    Block tested = std::move(test->body);
    body.clear();
    appendIf(body, allOf(inside), std::move(tested));
  }
  Block whole;
  whole.emplace_back(std::move(loop));
  appendIf(out, allOf(outside), std::move(whole));
}

// 1 if `index` is known never to fall as `lane` grows, -1 if it is known never to rise, and otherwise 0.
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

// `predicate` as "the loop is in these steps, or `predicate`", for a run of steps that are known to meet it. Once the
// loop is unrolled, the CUDA compiler folds that to true in those steps.
Index skippedInSureSteps(const Index& predicate, const Loop& loop) {
  const auto isSure = [&](int64_t step) {
    return step < loop.extent.constant() && withValue(predicate, loop.variable, step) == 1;
  };
  const int64_t first = isSure(0) ? 0 : 1;
  int64_t end = first;
  while (isSure(end)) {
    ++end;
  }
  return end == first ? predicate : anyOf({allOf({loop.variable >= first, loop.variable < end}), predicate});
}

void skipWithin(Block& block, const Loop& loop) {
  const auto skip = [&](Index& condition) {
    Indices parts = conjuncts(condition);
    for (Index& part : parts) {
      part = dependsOn(part, loop.variable) ? skippedInSureSteps(part, loop) : part;
    }
    condition = allOf(parts);
  };
  for (Statement& each : block) {
    if (If* test = each.as<If>()) {
      skip(test->predicate);
    } else if (auto* flag = each.as<AssignIndex>(); flag != nullptr && flag->target.dtype() == DataType::Bool) {
      skip(flag->value);
    }
    if (Block* body = bodyOf(each)) {
      skipWithin(*body, loop);
    }
  }
}

}  // namespace

Index holdsInAllLanes(const Index& predicate, const Index& lane, int64_t lanes) {
  Indices parts;
  for (const Index& part : conjuncts(predicate)) {
    // A bound on a value that only rises or only falls along the lanes needs testing in the last or the first lane
    // only.
    const int direction = isKind(part, IndexKind::IsNegative) ? directionOf(part.node()->operands[0], lane) : 0;
    const bool is_one_test = direction != 0 || !dependsOn(part, lane);
    for (int64_t k = 0; k < (is_one_test ? 1 : lanes); ++k) {
      parts.push_back(withValue(part, lane, direction > 0 ? lanes - 1 : k));
    }
  }
  return allOf(parts);
}

void elidePredicates(Block& block) {
  for (Statement& each : block) {
    if (Loop* loop = each.as<Loop>();
        loop != nullptr && loop->type == ParallelType::Unroll && loop->extent.isConstant()) {
      skipWithin(loop->body, *loop);
    }
    if (Block* body = bodyOf(each)) {
      elidePredicates(*body);
    }
  }
}

void hoistPredicates(Block& block) {
  Block out;
  for (Statement& each : block) {
    if (Block* body = bodyOf(each)) {
      hoistPredicates(*body);
    }
    if (Loop* loop = each.as<Loop>()) {
      hoistFrom(std::move(*loop), out);
    } else {
      out.push_back(std::move(each));
    }
  }
  block = std::move(out);
}

void mergePredicates(Block& block) {
  Block out;
  for (Statement& each : block) {
    const auto last = std::find_if(out.rbegin(), out.rend(), [](const Statement& x) { return !x.is<Allocate>(); });
    If* earlier = last != out.rend() ? last->as<If>() : nullptr;
    If* later = each.as<If>();
    if (earlier != nullptr && later != nullptr && earlier->predicate == later->predicate &&
        !hasBarrier(earlier->body)) {
      append(earlier->body, std::move(later->body));
      append(earlier->otherwise, std::move(later->otherwise));
      // The declarations that stood between the two now go before both.
      std::rotate(last.base() - 1, last.base(), out.end());
    } else {
      out.push_back(std::move(each));
    }
  }
  for (Statement& each : out) {
    if (Block* body = bodyOf(each)) {
      mergePredicates(*body);
    }
  }
  block = std::move(out);
}

}  // namespace tsfuser::lower
