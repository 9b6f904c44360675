#include "fuser/index/tape.h"

#include <algorithm>
#include <array>

#include "fuser/error.h"

namespace tsfuser {

bool Tape::run(int64_t* slots) const {
  constexpr int kFewOperands = 32;
  std::array<int64_t, kFewOperands> few;  // NOLINT(*-member-init): each instruction writes what it reads
  std::vector<int64_t> many(most_operands_ > kFewOperands ? most_operands_ : 0);
  int64_t* values = many.empty() ? few.data() : many.data();
  for (const Instruction& instruction : instructions_) {
    const int* operands = operands_.data() + instruction.first;
    if (instruction.is_requirement) {
      if (slots[operands[0]] != slots[operands[1]]) {
        return false;
      }
      continue;
    }
    std::transform(operands, operands + instruction.count, values, [&](int operand) { return slots[operand]; });
    slots[instruction.result] = evaluateNode(instruction.kind, instruction.constant,
                                             coefficients_.data() + instruction.first, values, instruction.count);
  }
  return true;
}

int TapeWriter::input(const Index& value) {
  const int input = newSlot(0);
  if (!isKind(value, IndexKind::Symbol) || !slots_.emplace(value, input).second) {
    used_[input] = true;
    requireEqual(input, slot(value));
  }
  return input;
}

void TapeWriter::require(const Index& condition) {
  requireEqual(slot(condition), slot(1));
}

int TapeWriter::slot(const Index& value) {
  if (const auto found = slots_.find(value); found != slots_.end()) {
    used_[found->second] = true;
    return found->second;
  }
  if (value.isConstant()) {
    return slots_[value] = newSlot(value.constant());
  }
  const IndexNode& node = *value.node();
  TSFUSER_ASSERT(node.is_host && node.kind != IndexKind::Symbol, "the host cannot work out {}", toString(value));
  std::vector<int> operands;
  for (const Index& operand : node.operands) {
    operands.push_back(slot(operand));
  }
  Tape::Instruction instruction;
  instruction.kind = node.kind;
  instruction.constant = node.constant;
  instruction.result = newSlot(0);
  append(instruction, operands, node.coefficients);
  return slots_[value] = instruction.result;
}

int TapeWriter::newSlot(int64_t initial) {
  tape_.initial_slots_.push_back(initial);
  used_.push_back(false);
  return static_cast<int>(used_.size()) - 1;
}

void TapeWriter::append(Tape::Instruction instruction, const std::vector<int>& operands,
                        std::vector<int64_t> coefficients) {
  instruction.first = static_cast<int>(tape_.operands_.size());
  instruction.count = static_cast<int>(operands.size());
  coefficients.resize(operands.size());
  tape_.instructions_.push_back(instruction);
  tape_.operands_.insert(tape_.operands_.end(), operands.begin(), operands.end());
  tape_.coefficients_.insert(tape_.coefficients_.end(), coefficients.begin(), coefficients.end());
  tape_.most_operands_ = std::max(tape_.most_operands_, instruction.count);
}

void TapeWriter::requireEqual(int a, int b) {
  Tape::Instruction instruction;
  instruction.is_requirement = true;
  append(instruction, {a, b}, {});
}

}  // namespace tsfuser
