#include <algorithm>
#include <numeric>

#include "fuser/index/lanes.h"
#include "fuser/lower/passes.h"

namespace tsfuser::lower {
namespace {

// Whether it loads registers from shared or global memory, or stores them there.
bool isLoadOrStore(const Assign& assign) {
  const Element& source = assign.operands[0];
  return assign.op == Op::Copy && source.buffer != nullptr && !source.isIn(MemoryType::Parameter) &&
         assign.target.isIn(MemoryType::Local) != source.isIn(MemoryType::Local);
}

// The widest vector in which both sides of `copy` are consecutive and aligned, as `lane` runs to `lanes`.
int64_t widthOf(const Assign& copy, const Index& lane, int64_t lanes) {
  int64_t width = lanes;
  for (const Element* element : {&copy.target, copy.operands.data()}) {
    const int64_t aligned = std::min(element->buffer->alignment, kMaxVectorBytes) / sizeOf(element->dtype());
    width = vectorWidth(element->index, lane, std::gcd(width, std::max<int64_t>(aligned, 1)));
  }
  return width;
}

Element inLane(Element element, const Index& lane, const Index& value) {
  element.index = withValue(element.index, lane, value);
  return element;
}

// One copy for each lane, if their elements are near enough in memory for joinNeighbours to use. Otherwise nothing.
Block writtenOut(const Assign& copy, const Index& lane, int64_t lanes) {
  const Element& memory = copy.target.isIn(MemoryType::Local) ? copy.operands[0] : copy.target;
  const Index step = withValue(memory.index, lane, lane + 1) - memory.index;
  // One value for all the lanes is no vector as it stands.
  const bool fills = &memory == &copy.target && !dependsOn(copy.operands[0].index, lane);
  if (!memory.isIn(MemoryType::Global) || step.lowest() < (fills ? 1 : 2) || step.highest() > kMaxVectorBytes) {
    return {};
  }
  Block copies;
  for (int64_t k = 0; k < lanes; ++k) {
    copies.emplace_back(Assign{inLane(copy.target, lane, k), {inLane(copy.operands[0], lane, k)}});
  }
  return copies;
}

Block asVectors(const Assign& copy, const Index& lane, int64_t lanes, int64_t width, IndexContext& context) {
  const Index vector = context.variable(lanes / width);
  const Index first = vector * width;
  Block copies;
  appendLoop(copies, vector, lanes / width, ParallelType::Unroll,
             {VectorCopy{inLane(copy.target, lane, first), inLane(copy.operands[0], lane, first), width}});
  return copies;
}

// Appends the vector form of `loop` and returns true, if it has one. Where a predicate fails in some lane, the loop
// itself still runs.
bool appendVectors(Block& out, const Loop& loop, IndexContext& context) {
  const If* test = loop.body.size() == 1 ? loop.body[0].as<If>() : nullptr;
  const Block& body = test != nullptr ? test->body : loop.body;
  const Assign* copy = body.size() == 1 ? body[0].as<Assign>() : nullptr;
  if (!loop.extent.isConstant() || copy == nullptr || !isLoadOrStore(*copy)) {
    return false;
  }
  const int64_t lanes = loop.extent.constant();
  const int64_t width = widthOf(*copy, loop.variable, lanes);
  Block copies =
      width == 1 ? writtenOut(*copy, loop.variable, lanes) : asVectors(*copy, loop.variable, lanes, width, context);
  if (copies.empty()) {
    return false;
  }
  const Index is_whole = test != nullptr ? holdsInAllLanes(test->predicate, loop.variable, lanes) : 1;
  if (is_whole == 1) {
    append(out, std::move(copies));
  } else if (is_whole != 0) {
    out.emplace_back(If{is_whole, std::move(copies), {loop}});
  }
  return is_whole != 0;
}

}  // namespace

void vectorize(Block& block, IndexContext& context) {
  Block out;
  for (Statement& each : block) {
    if (Block* body = bodyOf(each)) {
      vectorize(*body, context);
    }
    const Loop* loop = each.as<Loop>();
    if (loop == nullptr || loop->type != ParallelType::Vectorize || !appendVectors(out, *loop, context)) {
      out.push_back(std::move(each));
    }
  }
  block = std::move(out);
}

}  // namespace tsfuser::lower
