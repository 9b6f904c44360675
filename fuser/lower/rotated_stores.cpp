#include <algorithm>
#include <set>

#include "fuser/device_properties.h"
#include "fuser/index/lanes.h"
#include "fuser/lower/passes.h"

namespace tsfuser::lower {
namespace {

// The loops that end a kernel, if each of their steps takes its operands from memory or from the same step of an
// earlier one. It then does not matter which thread does the work of which in a step.
class Ending {
 public:
  // Returns false if `loop` is not of that kind.
  bool add(const Loop& loop) {
    bool is_free = loop.type == ParallelType::Unroll && (steps_ == 0 || steps_ == loop.extent);
    steps_ = loop.extent;
    const auto isOwn = [&](const Element& x) {
      return !x.isIn(MemoryType::Local) || x.index == loop.variable || temporaries_.count(x.buffer) != 0;
    };
    const auto isKnown = [&](const Element& x) {
      return isOwn(x) && (!x.isIn(MemoryType::Local) || written_.count(x.buffer) != 0);
    };
    forEachStatement(loop.body, [&](const Statement& each) {
      if (const auto* allocate = each.as<Allocate>()) {
        temporaries_.insert(allocate->buffer);
      } else if (const auto* assign = each.as<Assign>()) {
        is_free = is_free && isOwn(assign->target) && !assign->target.isIn(MemoryType::Shared) &&
                  std::all_of(assign->operands.begin(), assign->operands.end(), isKnown);
        written_.insert(assign->target.buffer);
        if (assign->target.isIn(MemoryType::Global) && !store) {
          store = {assign->target, loop.variable};
        }
      } else {
        is_free = is_free && each.is<If>() && each.as<If>()->otherwise.empty();
      }
    });
    return is_free;
  }

  std::optional<std::pair<Element, Index>> store;  // the first, with the variable of its loop

 private:
  Index steps_ = 0;
  std::set<const Buffer*> temporaries_;
  std::set<const Buffer*> written_;
};

void setVariable(Block& block, const Index& variable, const Index& value) {
  for (Statement& each : block) {
    if (If* test = each.as<If>()) {
      test->predicate = withValue(test->predicate, variable, value);
      setVariable(test->body, variable, value);
    } else if (auto* assign = each.as<Assign>()) {
      assign->target.index = withValue(assign->target.index, variable, value);
      for (Element& operand : assign->operands) {
        operand.index = withValue(operand.index, variable, value);
      }
    }
  }
}

// Moves each test that stands around a loop into it.
void sinkPredicates(Block& block) {
  for (Statement& each : block) {
    if (If* test = each.as<If>(); test != nullptr && test->otherwise.empty() && test->body.size() == 1) {
      if (Loop* loop = test->body[0].as<Loop>()) {
        each = Loop{loop->variable, loop->extent, loop->type, {If{test->predicate, std::move(loop->body), {}}}};
      }
    }
  }
}

}  // namespace

void rotateStores(Kernel& kernel) {
  const auto& [threads, thread] = kernel.launch.at(ParallelType::TIDx);
  const auto barrier =
      std::find_if(kernel.body.rbegin(), kernel.body.rend(), [](const Statement& x) { return x.is<Barrier>(); });
  if (barrier == kernel.body.rend() || !threads.isConstant() || threads % kWarpSize != 0) {
    return;
  }
  Block last(barrier.base(), kernel.body.end());
  sinkPredicates(last);
  Ending ending;
  const auto isFree = [&](const Statement& x) {
    return x.is<Allocate>() || (x.is<Loop>() && ending.add(*x.as<Loop>()));
  };
  if (!std::all_of(last.begin(), last.end(), isFree) || !ending.store) {
    return;
  }
  const auto& [target, step] = *ending.store;
  const Index start = target.index - thread;
  if (dependsOn(start, thread) || start % kWarpSize == 0 || kernel.threadsPerBlock() != threads) {
    return;
  }
  const Index turned = (thread + kWarpSize - 1 - (start + kWarpSize - 1) % kWarpSize) % threads;
  for (Statement& each : last) {
    if (Loop* loop = each.as<Loop>()) {
      setVariable(loop->body, thread, withValue(turned, step, loop->variable));
    }
  }
  std::move(last.begin(), last.end(), barrier.base());
}

}  // namespace tsfuser::lower
