#include "fuser/lower/tensor_statement.h"

#include <algorithm>

#include "fuser/error.h"
#include "fuser/index/bounds.h"
#include "fuser/ir/reduction_identity.h"

namespace tsfuser::lower {
namespace {

bool readsGlobal(const Uses& uses) {
  return std::any_of(uses.read.begin(), uses.read.end(), [](const Element& x) { return x.isIn(MemoryType::Global); });
}

// The predicate that the elements lie inside their buffers in registers or shared memory. An iteration that is past the
// end of an axis may be past the end of those too.
Index staysInBuffers(const Uses& uses) {
  Indices conditions;
  const auto require = [&](const Element& element) {
    const bool is_on_chip = element.isIn(MemoryType::Local) || element.isIn(MemoryType::Shared);
    if (is_on_chip && !isSurelyWithin(element.index, element.buffer->size)) {
      conditions.push_back(element.index >= 0);
      conditions.push_back(element.index < element.buffer->size);
    }
  };
  if (uses.written) {
    require(*uses.written);
  }
  std::for_each(uses.read.begin(), uses.read.end(), require);
  return allOf(conditions);
}

int firstLoopAcross(const TensorView& tensor, const LoopMap& map, const ParallelTypes& across) {
  for (int k = 0; k < tensor.nDims(); ++k) {
    const ParallelType type = map.parallelType(tensor.axis(k));
    if (isBlockParallel(type) && across.count(type) != 0 && map.extent(tensor.axis(k)) != 1) {
      return k;
    }
  }
  return -1;
}

}  // namespace

const TensorStatements::Holders& TensorStatements::inheritHolders(const TensorView& tensor) {
  Holders& ours = holders_[&tensor];
  for (const TensorView* operand : tensor.definition()->operands) {
    const auto found = holders_.find(operand);
    if (found == holders_.end() || found->second.is_last == 1) {
      continue;
    }
    const Holders& theirs = found->second;
    const int axis = firstLoopAcross(tensor, map_, theirs.across);
    TSFUSER_CHECK(axis < 0,
                  "axis {} of {} needs {} in every block, but a reduction across more blocks than a cluster holds "
                  "leaves it in one",
                  axis, tensor.name(), operand->name());
    const bool is_in_scope = std::count(tickets_.begin(), tickets_.end(), theirs.is_last) != 0;
    TSFUSER_CHECK(is_in_scope && (ours.is_last == 1 || ours.is_last == theirs.is_last),
                  "{} needs {}, which a reduction across blocks leaves in one block: compute it in the loop of axis {}",
                  tensor.name(), operand->name(), operand->computeAtPosition());
    ours = theirs;
  }
  return ours;
}

void TensorStatements::noteCombined(const TensorView& tensor, const ParallelTypes& across, const Index& is_last) {
  Holders& ours = holders_[&tensor];
  TSFUSER_CHECK(ours.is_last == 1 || std::none_of(across.begin(), across.end(), isBlockParallel),
                "axis {} of {} is reduced across blocks, after another such reduction that leaves its result in one",
                firstLoopAcross(tensor, map_, across), tensor.name());
  if (is_last != 1) {
    ours = {is_last, across};
    tickets_.push_back(is_last);
  }
}

Index TensorStatements::inRange(const Position& position) const {
  // The values of the reduced axes mean nothing once their loops have ended, and then they are 0.
  return position.inRange([&](const IterDomain* axis) { return map_.varies(axis) && !axis->isReduction(); });
}

Index TensorStatements::isOnlyWriter(const Position& position) {
  const TensorView& tensor = position.tensor();
  const Holders& holders = holders_[&tensor];
  const bool is_shared = tensor.memoryType() == MemoryType::Shared;
  Indices conditions{is_shared ? 1 : holders.is_last};
  if (!is_shared && !tensor.uses().empty()) {
    return conditions[0];  // each thread reads back what it stored
  }
  for (const ParallelType type : kLaunchTypes) {
    const bool is_spread = std::any_of(tensor.loop().begin(), tensor.loop().end(), [&](const IterDomain* x) {
      return map_.parallelType(x) == type && map_.varies(x) && !x->isReduction() && map_.extent(x) != 1;
    });
    if (!is_spread && !(isBlockParallel(type) && (is_shared || holders.across.count(type) != 0))) {
      conditions.push_back(kernel_.launch.at(type).variable < 1);
    }
  }
  conditions.push_back(is_shared ? 1 : position.atFirstCopy());
  return allOf(conditions);
}

Index TensorStatements::predicate(const Position& position, const Uses& uses) {
  const bool is_store = !uses.written->isIn(MemoryType::Local);
  Indices conditions{staysInBuffers(uses)};
  if (readsGlobal(uses) || is_store) {
    conditions.push_back(inRange(position));
  }
  if (is_store) {
    conditions.push_back(isOnlyWriter(position));
  }
  return allOf(conditions);
}

void TensorStatements::appendPredicated(Block& block, const Position& position, Statement action, const Index& also) {
  const Uses uses = usesOf(action);
  const Index whole = allOf({also, predicate(position, uses)});
  Buffer& target = *uses.written->buffer;
  target.is_written = true;
  target.is_zeroed = target.is_zeroed || (whole != 1 && target.memory == MemoryType::Local);
  appendIf(block, whole, {std::move(action)});
}

Index TensorStatements::variableFor(const Element& source, const Index& extent) {
  Indices& variables = lookups_[source.buffer][source.index];
  const auto found =
      std::find_if(variables.begin(), variables.end(), [&](const Index& x) { return x.node()->operands[0] == extent; });
  return found != variables.end() ? *found : variables.emplace_back(context_.variable(extent));
}

Mapped TensorStatements::applyMap(Block& block, const Position& position, size_t first_lookup) {
  const Expr& expr = *position.tensor().definition();
  Indices arguments = position.coordinates(position.tensor().root());
  for (size_t k = first_lookup; k < expr.operands.size(); ++k) {
    const Index& parameter = expr.map.parameters()[arguments.size()];
    if (parameter.isConstant()) {
      arguments.emplace_back(0);
      continue;
    }
    // An index that was gathered along an axis of one element, say, is known and takes no register.
    if (const Expr* index = expr.operands[k]->definition(); index != nullptr && index->kind == ExprKind::Constant) {
      arguments.emplace_back(std::get<int64_t>(index->number));
      continue;
    }
    const Element source = buffers_.read(*expr.operands[k], position);
    TSFUSER_CHECK(source.isIn(MemoryType::Local) && staysInBuffers({std::nullopt, {source}}) == 1,
                  "{} looks up {}, which must be in registers and have the same loops from axis {} on",
                  position.tensor().name(), expr.operands[k]->name(), expr.operands[k]->computeAtPosition());
    arguments.push_back(variableFor(source, parameter.node()->operands[0]));
    block.emplace_back(Lookup{arguments.back(), source});
  }
  return expr.map(arguments);
}

Block TensorStatements::compute(const Position& position) {
  const TensorView& tensor = position.tensor();
  const Expr& expr = *tensor.definition();
  const Holders& holders = inheritHolders(tensor);
  Block block;
  const Element target = expr.kind == ExprKind::Write ? Element{} : buffers_.written(position);
  const auto operand = [&](size_t k) { return buffers_.read(*expr.operands[k], position); };
  switch (expr.kind) {
    case ExprKind::Constant:
      appendPredicated(block, position, Assign{target, {literal(expr.number, tensor.dtype())}});
      break;
    case ExprKind::Iota:
      appendPredicated(block, position, AssignIndex{target, applyMap(block, position, 0).coordinates[0]});
      break;
    case ExprKind::Read: {
      const Mapped source = applyMap(block, position, 1);
      // Where the map gives no element the result is 0. Registers start as zeros, and memory must be cleared.
      if (source.predicate != 1 && !target.isIn(MemoryType::Local)) {
        appendPredicated(block, position, Assign{target, {literal(false, tensor.dtype())}});
      }
      const Assign load{target, {buffers_.read(*expr.operands[0], position, source.coordinates)}};
      appendPredicated(block, position, load, source.predicate);
      break;
    }
    case ExprKind::Write: {
      const Mapped destination = applyMap(block, position, 2);
      const Element place = buffers_.read(*expr.operands[0], position, destination.coordinates);
      const Statement store =
          expr.op == Op::Add ? Statement(AtomicAdd{place, operand(1)}) : Assign{place, {operand(1)}};
      appendPredicated(block, position, store, destination.predicate);
      break;
    }
    case ExprKind::CheckIndex: {
      const Mapped bound = applyMap(block, position, 1);
      const AssignChecked check{target, operand(0), bound.coordinates[0],
                                allOf({bound.predicate, inRange(position), holders.is_last})};
      appendPredicated(block, position, check);
      break;
    }
    case ExprKind::Accumulate:
    case ExprKind::Library:
      throw UserError(
          fmt::format("{} scatters along axis 0, which takes two kernels: schedule it automatically", tensor.name()));
    default: {
      Assign assign{target, {}, expr.op, expr.approximate};
      for (size_t k = 0; k < expr.operands.size(); ++k) {
        assign.operands.push_back(operand(k));
      }
      appendPredicated(block, position, std::move(assign));
    }
  }
  return block;
}

Block TensorStatements::accumulate(const Position& position, const Element& total) {
  const TensorView& tensor = position.tensor();
  const Expr& expr = *tensor.definition();
  inheritHolders(tensor);
  const Assign step{total, {total, buffers_.read(*expr.operands[0], position)}, expr.op};
  Indices conditions{predicate(position, usesOf(step)),
                     position.inRange([](const auto* x) { return x->isReduction(); })};
  // An axis of extent 1 has the value 0 in every thread, and must still count once.
  for (const IterDomain* axis : tensor.loop()) {
    if (axis->isReduction() && isLaunchParallel(map_.parallelType(axis)) && map_.extent(axis) == 1) {
      conditions.push_back(kernel_.launch.at(map_.parallelType(axis)).variable < 1);
    }
  }
  Block block;
  appendIf(block, allOf(conditions), {step});
  return block;
}

Block TensorStatements::finish(const Position& position, const Element& total) {
  const TensorView& tensor = position.tensor();
  const Expr& expr = *tensor.definition();
  Assign action{buffers_.written(position), {total}};
  if (expr.number != reductionIdentity(expr.op, tensor.dtype())) {
    action.op = expr.op;
    action.operands.insert(action.operands.begin(), literal(expr.number, tensor.dtype()));
  }
  Block block;
  appendPredicated(block, position, std::move(action));
  return block;
}

}  // namespace tsfuser::lower
