#include "fuser/lower/tensor_statement.h"

#include <algorithm>

#include "fuser/error.h"
#include "fuser/index/bounds.h"
#include "fuser/ops/primitives.h"

namespace tsfuser::lower {
namespace {

using Kind = Statement::Kind;

bool readsGlobal(const Statement& action) {
  return std::any_of(action.operands.begin(), action.operands.end(),
                     [](const Element& operand) { return operand.isIn(MemoryType::Global); });
}

// An iteration past the end may point past the end of a buffer on the chip.
Index staysInBuffers(const Statement& action) {
  Indices conditions;
  const auto require = [&](const Element& element) {
    const bool is_on_chip = element.isIn(MemoryType::Local) || element.isIn(MemoryType::Shared);
    if (is_on_chip && !isSurelyWithin(element.index, element.buffer->size)) {
      conditions.push_back(element.index >= 0);
      conditions.push_back(element.index < element.buffer->size);
    }
  };
  require(action.target);
  std::for_each(action.operands.begin(), action.operands.end(), require);
  return allOf(conditions);
}

void appendPredicated(Block& block, const Index& condition, Statement action) {
  Buffer& target = *action.target.buffer;
  target.is_written = true;
  target.is_zeroed = target.is_zeroed || (condition != 1 && target.memory == MemoryType::Local);
  Block body;
  body.push_back(std::move(action));
  appendIf(block, condition, std::move(body));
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

// Threads and blocks that the tensor is not spread over all have the same value, and one of them stores it.
Index TensorStatements::isOnlyWriter(const Position& position) {
  const TensorView& tensor = position.tensor();
  const Holders& holders = holders_[&tensor];
  const bool is_shared = tensor.memoryType() == MemoryType::Shared;
  Indices conditions{is_shared ? 1 : holders.is_last};
  if (!is_shared && !tensor.uses().empty()) {
    return conditions[0];  // each thread reads back what it stored
  }
  for (const auto& [type, dimension] : kernel_.launch) {
    const bool is_spread = std::any_of(tensor.loop().begin(), tensor.loop().end(), [&, t = type](const IterDomain* x) {
      return map_.parallelType(x) == t && map_.varies(x) && !x->isReduction() && map_.extent(x) != 1;
    });
    if (!is_spread && !(isBlockParallel(type) && (is_shared || holders.across.count(type) != 0))) {
      conditions.push_back(dimension.variable < 1);
    }
  }
  conditions.push_back(is_shared ? 1 : position.atFirstCopy());
  return allOf(conditions);
}

Index TensorStatements::predicate(const Position& position, const Statement& action) {
  Indices conditions{staysInBuffers(action)};
  if (readsGlobal(action) || !action.target.isIn(MemoryType::Local)) {
    conditions.push_back(inRange(position));
  }
  if (!action.target.isIn(MemoryType::Local)) {
    conditions.push_back(isOnlyWriter(position));
  }
  return allOf(conditions);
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
    Statement bind = statement(Kind::Bind, {}, {storage_.read(*expr.operands[k], position)});
    TSFUSER_CHECK(bind.operands[0].isIn(MemoryType::Local) && staysInBuffers(bind) == 1,
                  "{} looks up {}, which must be in registers and have the same loops from axis {} on",
                  position.tensor().name(), expr.operands[k]->name(), expr.operands[k]->computeAtPosition());
    bind.variable = arguments.emplace_back(context_.variable(parameter.node()->operands[0]));
    block.push_back(std::move(bind));
  }
  return expr.map(arguments);
}

Block TensorStatements::compute(const Position& position) {
  const TensorView& tensor = position.tensor();
  const Expr& expr = *tensor.definition();
  const Holders& holders = inheritHolders(tensor);
  Block block;
  Statement action = assign(expr.kind == ExprKind::Write ? Element{} : storage_.written(position), {});
  Index guard = 1;
  switch (expr.kind) {
    case ExprKind::Constant:
      action.operands = {literal(expr.number, tensor.dtype())};
      break;
    case ExprKind::Iota:
      action.kind = Kind::Evaluate;
      action.value = applyMap(block, position, 0).coordinates[0];
      break;
    case ExprKind::Read: {
      const Mapped source = applyMap(block, position, 1);
      guard = source.guard;
      if (guard != 1 && !action.target.isIn(MemoryType::Local)) {
        Statement clear = assign(action.target, {literal(false, tensor.dtype())});
        const Index condition = predicate(position, clear);
        appendPredicated(block, condition, std::move(clear));
      }
      action.operands = {storage_.read(*expr.operands[0], position, source.coordinates)};
      break;
    }
    case ExprKind::Write: {
      const Mapped destination = applyMap(block, position, 2);
      guard = destination.guard;
      action.kind = expr.op == Op::Add ? Kind::AtomicAdd : Kind::Assign;
      action.target = storage_.read(*expr.operands[0], position, destination.coordinates);
      action.operands = {storage_.read(*expr.operands[1], position)};
      break;
    }
    case ExprKind::CheckIndex: {
      const Mapped bound = applyMap(block, position, 1);
      action.kind = Kind::Check;
      action.operands = {storage_.read(*expr.operands[0], position)};
      action.value = bound.coordinates[0];
      action.condition = allOf({bound.guard, inRange(position), holders.is_last});
      break;
    }
    case ExprKind::Accumulate:
      throw UserError(
          fmt::format("{} scatters along axis 0, which takes two kernels: schedule it automatically", tensor.name()));
    default:
      action.op = expr.op;
      action.approximate = expr.approximate;
      for (const TensorView* operand : expr.operands) {
        action.operands.push_back(storage_.read(*operand, position));
      }
  }
  const Index condition = allOf({guard, predicate(position, action)});
  appendPredicated(block, condition, std::move(action));
  return block;
}

Block TensorStatements::accumulate(const Position& position, const Element& total) {
  const TensorView& tensor = position.tensor();
  const Expr& expr = *tensor.definition();
  inheritHolders(tensor);
  Statement step = assign(total, {total, storage_.read(*expr.operands[0], position)}, expr.op);
  Indices conditions{predicate(position, step), position.inRange([](const auto* x) { return x->isReduction(); })};
  // An axis of extent 1 has the value 0 in every thread, and must still count once.
  for (const IterDomain* axis : tensor.loop()) {
    if (axis->isReduction() && isLaunchParallel(map_.parallelType(axis)) && map_.extent(axis) == 1) {
      conditions.push_back(kernel_.launch.at(map_.parallelType(axis)).variable < 1);
    }
  }
  Block block;
  appendIf(block, allOf(conditions), {std::move(step)});
  return block;
}

Block TensorStatements::finish(const Position& position, const Element& total) {
  const TensorView& tensor = position.tensor();
  const Expr& expr = *tensor.definition();
  Statement action = assign(storage_.written(position), {total});
  if (expr.number != reductionIdentity(expr.op, tensor.dtype())) {
    action.op = expr.op;
    action.operands.insert(action.operands.begin(), literal(expr.number, tensor.dtype()));
  }
  Block block;
  const Index condition = predicate(position, action);
  appendPredicated(block, condition, std::move(action));
  return block;
}

}  // namespace tsfuser::lower
