#include <algorithm>
#include <numeric>

#include "fuser/index/lanes.h"
#include "fuser/index/polynomial.h"
#include "fuser/lower/passes.h"

namespace tsfuser::lower {
namespace {

using Kind = Statement::Kind;

bool isCopyThroughRegisters(const Statement& each) {
  if (each.kind != Kind::Assign || each.op != Op::Copy || each.operands[0].buffer == nullptr ||
      each.operands[0].isIn(MemoryType::Parameter)) {
    return false;
  }
  return each.target.isIn(MemoryType::Local) != each.operands[0].isIn(MemoryType::Local);
}

int64_t widthOf(const Statement& copy, const Index& lane, int64_t lanes) {
  int64_t width = lanes;
  for (const Element* element : {&copy.target, copy.operands.data()}) {
    const int64_t aligned = std::min(element->buffer->alignment, kMaxVectorBytes) / sizeOf(element->dtype());
    width = vectorWidth(element->index, lane, std::gcd(width, std::max<int64_t>(aligned, 1)));
  }
  return width;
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

Index holdsInAllLanes(const Index& condition, const Index& lane, int64_t lanes) {
  Indices conditions;
  for (const Index& part : conjuncts(condition)) {
    // A bound on something that moves one way needs testing at one end only.
    const int direction = isKind(part, IndexKind::IsNegative) ? directionOf(part.node()->operands[0], lane) : 0;
    for (int64_t k = 0; k < lanes; ++k) {
      if (direction == 0 || k == (direction > 0 ? lanes - 1 : 0)) {
        conditions.push_back(withValue(part, lane, k));
      }
    }
  }
  return allOf(conditions);
}

bool appendLanes(Block& out, const Statement& copy, const Index& lane, int64_t lanes) {
  const Element& memory = copy.target.isIn(MemoryType::Local) ? copy.operands[0] : copy.target;
  const Index step = withValue(memory.index, lane, lane + 1) - memory.index;
  if (!memory.isIn(MemoryType::Global) || step.lowest() < 2 ||
      step.highest() > kMaxVectorBytes / sizeOf(memory.dtype())) {
    return false;
  }
  for (int64_t k = 0; k < lanes; ++k) {
    Statement& own = out.emplace_back(copy);
    for (Element* element : {&own.target, own.operands.data()}) {
      element->index = withValue(element->index, lane, k);
    }
  }
  return true;
}

// Appends the vector form of `loop` and returns true, if it has one.
bool appendVectors(Block& out, const Statement& loop, IndexContext& context) {
  const bool is_tested = loop.body.size() == 1 && loop.body[0].kind == Kind::If;
  const Block& copies = is_tested ? loop.body[0].body : loop.body;
  if (!loop.value.isConstant() || copies.size() != 1 || !isCopyThroughRegisters(copies[0])) {
    return false;
  }
  const int64_t lanes = loop.value.constant();
  const int64_t width = widthOf(copies[0], loop.variable, lanes);
  if (width == 1) {
    return !is_tested && appendLanes(out, copies[0], loop.variable, lanes);
  }
  const Index vector = context.variable(lanes / width);
  Statement move = copies[0];
  move.kind = Kind::Move;
  move.count = width;
  for (Element* element : {&move.target, move.operands.data()}) {
    element->index = withValue(element->index, loop.variable, vector * width);
  }
  Block moves;
  appendLoop(moves, vector, lanes / width, ParallelType::Unroll, {std::move(move)});
  const Index is_whole = is_tested ? holdsInAllLanes(loop.body[0].value, loop.variable, lanes) : 1;
  if (is_whole == 0) {
    return false;
  }
  appendIf(out, is_whole, std::move(moves));
  if (is_whole != 1) {
    out.back().otherwise = {loop};
  }
  return true;
}

}  // namespace

void vectorize(Block& block, IndexContext& context) {
  Block out;
  for (Statement& each : block) {
    vectorize(each.body, context);
    if (each.kind != Kind::Loop || each.loop_type != ParallelType::Vectorize || !appendVectors(out, each, context)) {
      out.push_back(std::move(each));
    }
  }
  block = std::move(out);
}

}  // namespace tsfuser::lower
