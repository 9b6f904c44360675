#include <algorithm>
#include <set>

#include "fuser/lower/passes.h"

namespace tsfuser::lower {
namespace {

// The shared buffers that a stretch of code with no barrier in it reads and writes.
struct Touches {
  std::set<const Buffer*> reads;
  std::set<const Buffer*> writes;

  void add(const Touches& other) {
    reads.insert(other.reads.begin(), other.reads.end());
    writes.insert(other.writes.begin(), other.writes.end());
  }
  // Two writes need no check: one statement writes each buffer, and any two writes of an element have a read between.
  bool clashesWith(const Touches& later) const {
    const auto meets = [](const std::set<const Buffer*>& a, const std::set<const Buffer*>& b) {
      return std::any_of(a.begin(), a.end(), [&](const Buffer* buffer) { return b.count(buffer) != 0; });
    };
    return meets(writes, later.reads) || meets(reads, later.writes);
  }
};

// What the code around a statement or a block needs to know of it, to tell whether a barrier must separate them.
struct Summary {
  Touches first;  // before the first barrier
  Touches last;   // after the last
  bool has_barrier = false;
};

// Inserts the barriers that `block` needs within itself.
Summary place(Block& block);

Summary summarizeLoop(Loop& loop) {
  Summary summary = place(loop.body);
  if (summary.last.clashesWith(summary.first)) {
    loop.body.emplace_back(Barrier{});
    summary.last = {};
  }
  // If the body may not run, what came before the loop is not sure to be behind a barrier after it.
  summary.has_barrier = summary.has_barrier && loop.extent.lowest() > 0;
  return summary;
}

// A barrier may stand inside an If, because only one that the whole block takes holds both a write and a read.
Summary summarizeIf(If& test) {
  Summary summary = place(test.body);
  const Summary otherwise = place(test.otherwise);
  summary.first.add(otherwise.first);
  summary.last.add(otherwise.last);
  summary.has_barrier = false;  // the branch that has one may not be taken
  return summary;
}

Summary summarize(Statement& each) {
  if (Loop* loop = each.as<Loop>()) {
    return summarizeLoop(*loop);
  }
  if (If* test = each.as<If>()) {
    return summarizeIf(*test);
  }
  Summary summary;
  if (each.is<Barrier, ClusterBarrier, Ticket>()) {
    summary.has_barrier = true;
    return summary;
  }
  if (each.is<Send>()) {
    return summary;  // its mailbox orders the write and the reads
  }
  const Uses uses = usesOf(each);
  if (uses.written && uses.written->isIn(MemoryType::Shared)) {
    summary.first.writes.insert(uses.written->buffer);
  }
  for (const Element& element : uses.read) {
    if (element.isIn(MemoryType::Shared)) {
      summary.first.reads.insert(element.buffer);
    }
  }
  summary.last = summary.first;
  return summary;
}

Summary place(Block& block) {
  Summary whole;
  Block out;
  for (Statement& each : block) {
    const Summary next = summarize(each);
    if (whole.last.clashesWith(next.first)) {
      out.emplace_back(Barrier{});
      whole.last = {};
      whole.has_barrier = true;
    }
    if (!whole.has_barrier) {
      whole.first.add(next.first);
    }
    if (next.has_barrier) {
      whole.last = {};
      whole.has_barrier = true;
    }
    whole.last.add(next.last);
    out.push_back(std::move(each));
  }
  block = std::move(out);
  return whole;
}

}  // namespace

void placeBarriers(Block& block) {
  place(block);
}

}  // namespace tsfuser::lower
