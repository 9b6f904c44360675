#include "fuser/lower/statement.h"

#include <algorithm>

namespace tsfuser::lower {
namespace {

struct FindUses {
  Uses operator()(const Loop& loop) const { return {std::nullopt, {}, {loop.extent}}; }
  Uses operator()(const If& test) const { return {std::nullopt, {}, {test.predicate}}; }
  Uses operator()(const Assign& assign) const { return {assign.target, assign.operands}; }
  Uses operator()(const AssignIndex& assign) const { return {assign.target, {}, {assign.value}}; }
  Uses operator()(const AssignChecked& assign) const {
    return {assign.target, {assign.source}, {assign.extent, assign.predicate}};
  }
  Uses operator()(const Lookup& lookup) const { return {std::nullopt, {lookup.source}}; }
  Uses operator()(const VectorCopy& copy) const { return {copy.target, {copy.source}, {copy.predicate}}; }
  Uses operator()(const Prefetch& prefetch) const { return {std::nullopt, {prefetch.source}, {prefetch.count}}; }
  Uses operator()(const AtomicAdd& add) const { return {add.target, {add.source}}; }
  Uses operator()(const Shuffle& shuffle) const { return {shuffle.target, {shuffle.target}}; }
  Uses operator()(const Ticket& ticket) const { return {Element{ticket.flag}, {ticket.counter}, {ticket.blocks}}; }
  Uses operator()(const Send& send) const { return {send.target, {send.source}, {send.receiver}}; }
  Uses operator()(const Receive& receive) const { return {std::nullopt, {}, {receive.bytes, receive.earlier_uses}}; }
  Uses operator()(const Allocate&) const { return {}; }
  Uses operator()(const KeepPacked&) const { return {}; }
  Uses operator()(const Barrier&) const { return {}; }
  Uses operator()(const ClusterBarrier&) const { return {}; }
  Uses operator()(const OpenMailbox&) const { return {}; }
  Uses operator()(const ClusterArrive&) const { return {}; }
  Uses operator()(const ClusterWait&) const { return {}; }
};

}  // namespace

Element literal(const Number& number, DataType dtype) {
  Element element;
  element.number = convertNumber(number, dtype);
  element.literal_type = dtype;
  return element;
}

Statement transfer(const Element& registers, const Element& memory, int64_t count, bool is_load) {
  const Element& target = is_load ? registers : memory;
  const Element& source = is_load ? memory : registers;
  if (count > 1) {
    return VectorCopy{target, source, count};
  }
  return Assign{target, {source}};
}

void append(Block& block, Block more) {
  std::move(more.begin(), more.end(), std::back_inserter(block));
}

void appendLoop(Block& block, const Index& variable, const Index& extent, ParallelType type, Block body) {
  if (variable.isConstant() || body.empty()) {
    appendIf(block, extent > 0, std::move(body));
  } else {
    block.emplace_back(Loop{variable, extent, type, std::move(body)});
  }
}

void appendIf(Block& block, const Index& predicate, Block body) {
  if (predicate == 1) {
    append(block, std::move(body));
  } else if (predicate != 0 && !body.empty()) {
    block.emplace_back(If{predicate, std::move(body), {}});
  }
}

Block* bodyOf(Statement& statement) {
  if (Loop* loop = statement.as<Loop>()) {
    return &loop->body;
  }
  If* test = statement.as<If>();
  return test != nullptr ? &test->body : nullptr;
}

void forEachStatement(const Block& block, const std::function<void(const Statement&)>& visit) {
  for (const Statement& each : block) {
    visit(each);
    if (const Loop* loop = each.as<Loop>()) {
      forEachStatement(loop->body, visit);
    } else if (const If* test = each.as<If>()) {
      forEachStatement(test->body, visit);
      forEachStatement(test->otherwise, visit);
    }
  }
}

Uses usesOf(const Statement& statement) {
  return std::visit(FindUses(), statement.node());
}

Indices conjuncts(const Index& predicate) {
  return isKind(predicate, IndexKind::All) ? predicate.node()->operands : Indices{predicate};
}

}  // namespace tsfuser::lower
