#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tsfuser {

class Definition;
struct NodePlan;

// What one autograd node takes from a call of forward: a NodePlan in terms of the call's arguments and allocations.
struct Wiring {
  struct Seeded {
    int allocation = 0;
    int branch = 0;
  };
  struct Saved {
    enum class Kind : uint8_t {
      Argument,
      OwnOutput,    // an allocation that has this node as its history
      OtherOutput,  // one with another node's history, which higher derivatives need
      Constant,     // one that no gradient of this node passes
    };
    Kind kind = Kind::Argument;
    int number = 0;             // of the argument or the allocation
    std::vector<int> branches;  // those that read it
  };

  std::vector<int> edges;      // the arguments that get gradients
  std::vector<Seeded> seeded;  // the allocations that get the node as their history
  std::vector<Saved> saved;
  std::vector<int> parameters;  // the inputs of the Fusion that are numbers, and whose bits are saved
  // The range of the call's observed integers that is saved.
  size_t first_integer = 0;
  size_t integer_count = 0;
  int branch_count = 1;
};

// Adds the plan's symbols to the integers that `forward` observes.
Wiring wire(Definition& forward, const NodePlan& plan);

}  // namespace tsfuser
