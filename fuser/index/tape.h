#pragma once

#include <unordered_map>

#include "fuser/index/index_context.h"

namespace tsfuser {

// Host expressions as a flat list of instructions over numbered slots. It outlives the IndexContext that it came from.
class Tape {
 public:
  // What the slots hold before a run: the constants, and zero elsewhere.
  const std::vector<int64_t>& initialSlots() const { return initial_slots_; }

  // Fills `slots` from the inputs among them. Returns false as soon as a requirement is not met.
  bool run(int64_t* slots) const;

 private:
  friend class TapeWriter;

  struct Instruction {
    bool is_requirement = false;  // that the two operands are equal
    IndexKind kind = IndexKind::Sum;
    int result = 0;
    int first = 0;  // of its operands and coefficients
    int count = 0;
    int64_t constant = 0;
  };

  std::vector<Instruction> instructions_;
  std::vector<int> operands_;
  std::vector<int64_t> coefficients_;
  std::vector<int64_t> initial_slots_;
  int most_operands_ = 0;
};

// Appends to a tape. Each expression is computed once, however often it is asked for.
class TapeWriter {
 public:
  explicit TapeWriter(Tape& tape) : tape_(tape) {}

  // A slot for the caller to fill. It defines `value` if that is a symbol not met before, and must otherwise equal it.
  int input(const Index& value);
  void require(const Index& condition);
  // The slot that holds `value` after a run. Its symbols are inputs.
  int slot(const Index& value);
  // Whether a requirement or a slot that was asked for depends on the input.
  bool isUsed(int input) const { return used_.at(input); }

 private:
  int newSlot(int64_t initial);
  void append(Tape::Instruction instruction, const std::vector<int>& operands, std::vector<int64_t> coefficients);
  void requireEqual(int a, int b);

  Tape& tape_;
  std::unordered_map<Index, int> slots_;
  std::vector<bool> used_;
};

}  // namespace tsfuser
