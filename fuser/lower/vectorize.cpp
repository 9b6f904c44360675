#include <algorithm>
#include <numeric>

#include "fuser/index/lanes.h"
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

// The copy of each lane, if their elements are near enough for joinNeighbours. Otherwise nothing.
Block writtenOut(const Statement& copy, const Index& lane, int64_t lanes) {
  const Element& memory = copy.target.isIn(MemoryType::Local) ? copy.operands[0] : copy.target;
  const Index step = withValue(memory.index, lane, lane + 1) - memory.index;
  if (!memory.isIn(MemoryType::Global) || step.lowest() < 2 || step.highest() > kMaxVectorBytes) {
    return {};
  }
  Block copies(lanes, copy);
  for (int64_t k = 0; k < lanes; ++k) {
    for (Element* element : {&copies[k].target, copies[k].operands.data()}) {
      element->index = withValue(element->index, lane, k);
    }
  }
  return copies;
}

Block asVectors(Statement move, const Index& lane, int64_t lanes, int64_t width, IndexContext& context) {
  const Index vector = context.variable(lanes / width);
  move.kind = Kind::Move;
  move.count = width;
  for (Element* element : {&move.target, move.operands.data()}) {
    element->index = withValue(element->index, lane, vector * width);
  }
  Block moves;
  appendLoop(moves, vector, lanes / width, ParallelType::Unroll, {std::move(move)});
  return moves;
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
  Block moves = width == 1 ? writtenOut(copies[0], loop.variable, lanes)
                           : asVectors(copies[0], loop.variable, lanes, width, context);
  const Index is_whole = moves.empty() ? 0 : is_tested ? holdsInAllLanes(loop.body[0].value, loop.variable, lanes) : 1;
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
