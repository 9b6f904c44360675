#include <algorithm>
#include <set>

#include "fuser/lower/passes.h"

namespace tsfuser::lower {
namespace {

using Kind = Statement::Kind;

// Shared buffers that are touched with no barrier in between.
struct Touches {
  std::set<const Buffer*> reads;
  std::set<const Buffer*> writes;

  void add(const Touches& other) {
    reads.insert(other.reads.begin(), other.reads.end());
    writes.insert(other.writes.begin(), other.writes.end());
  }
  // A buffer has one statement that writes it, and any two writes of one element have a read between them.
  bool clashesWith(const Touches& later) const {
    const auto meets = [](const std::set<const Buffer*>& a, const std::set<const Buffer*>& b) {
      return std::any_of(a.begin(), a.end(), [&](const Buffer* buffer) { return b.count(buffer) != 0; });
    };
    return meets(writes, later.reads) || meets(reads, later.writes);
  }
};

struct Summary {
  Touches first;  // before the first barrier
  Touches last;   // after the last
  bool has_barrier = false;
};

Summary place(Block& block);

Summary summarize(Statement& each) {
  Summary summary;
  if (each.kind == Kind::Barrier || each.kind == Kind::ClusterBarrier || each.kind == Kind::Ticket) {
    summary.has_barrier = true;
    return summary;
  }
  if (each.kind == Kind::OpenMailbox || each.kind == Kind::Send || each.kind == Kind::Receive) {
    return summary;  // a mailbox orders its own accesses
  }
  if (each.kind != Kind::Loop && each.kind != Kind::If) {
    if (each.target.isIn(MemoryType::Shared)) {
      summary.first.writes.insert(each.target.buffer);
    }
    for (const Element& operand : each.operands) {
      if (operand.isIn(MemoryType::Shared)) {
        summary.first.reads.insert(operand.buffer);
      }
    }
    summary.last = summary.first;
    return summary;
  }

  // Only a test that is the same for the whole block holds both a write and a read, so a barrier may stand in it.
  summary = place(each.body);
  if (each.kind == Kind::Loop && summary.last.clashesWith(summary.first)) {
    each.body.push_back(statement(Kind::Barrier));
    summary.last = {};
  }
  const Summary otherwise = place(each.otherwise);
  summary.first.add(otherwise.first);
  summary.last.add(otherwise.last);
  // The body may not run, so what came before is not sure to be behind a barrier after it.
  summary.has_barrier = summary.has_barrier && each.kind == Kind::Loop && each.value.lowest() > 0;
  return summary;
}

Summary place(Block& block) {
  Summary whole;
  Block out;
  for (Statement& each : block) {
    const Summary next = summarize(each);
    if (whole.last.clashesWith(next.first)) {
      out.push_back(statement(Kind::Barrier));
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
