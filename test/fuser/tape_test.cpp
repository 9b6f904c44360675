#include "fuser/index/tape.h"

#include <gtest/gtest.h>

#include <random>

#include "fuser/error.h"

namespace tsfuser {
namespace {

Index combine(int choice, const Index& a, const Index& b) {
  const Indices results = {a + b, a - b, a * b, a / b, a % b, minOf(a, b), maxOf(a, b), a < b, equal(a, b)};
  return results[choice % results.size()];
}

TEST(Tape, GivesWhatTheSameArithmeticOnConstantsGives) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    IndexContext context;
    Tape tape;
    TapeWriter writer(tape);
    Indices symbolic = {7, -3};
    Indices exact = symbolic;
    std::vector<std::pair<int, int64_t>> inputs;
    for (int k = 0; k < 3; ++k) {
      symbolic.push_back(context.symbol(/*hint=*/5));
      exact.emplace_back(static_cast<int64_t>(random() % 21) - 10);
      inputs.emplace_back(writer.input(symbolic.back()), exact.back().constant());
    }
    for (int step = 0; step < 5; ++step) {
      const int choice = static_cast<int>(random() % 100);
      const size_t a = random() % exact.size();
      const size_t b = random() % exact.size();
      symbolic.push_back(combine(choice, symbolic[a], symbolic[b]));
      exact.push_back(combine(choice, exact[a], exact[b]));
    }
    const int result = writer.slot(symbolic.back());
    std::vector<int64_t> slots = tape.initialSlots();
    for (const auto& [slot, value] : inputs) {
      slots[slot] = value;
    }
    ASSERT_TRUE(tape.run(slots.data()));
    EXPECT_EQ(slots[result], exact.back().constant()) << toString(symbolic.back());
  }
}

TEST(Tape, StopsAtAGuardOrAtInputsThatShouldBeEqual) {
  IndexContext context;
  const Index n = context.symbol(8, 2);
  Tape tape;
  TapeWriter writer(tape);
  const std::array<int, 3> inputs = {writer.input(n), writer.input(n), writer.input(3)};
  writer.require(equal(n % 4, 0));
  const auto runs = [&](const std::array<int64_t, 3>& values) {
    std::vector<int64_t> slots = tape.initialSlots();
    for (size_t k = 0; k < inputs.size(); ++k) {
      slots[inputs[k]] = values[k];
    }
    return tape.run(slots.data());
  };
  EXPECT_TRUE(runs({12, 12, 3}));
  EXPECT_FALSE(runs({12, 16, 3}));
  EXPECT_FALSE(runs({12, 12, 4}));
  EXPECT_FALSE(runs({10, 10, 3}));
}

TEST(Tape, KnowsWhichInputsItUses) {
  IndexContext context;
  const Index used = context.symbol(1);
  Tape tape;
  TapeWriter writer(tape);
  const int first = writer.input(used);
  const int second = writer.input(context.symbol(1));
  writer.slot(used + 1);
  EXPECT_TRUE(writer.isUsed(first));
  EXPECT_FALSE(writer.isUsed(second));
  EXPECT_THROW(writer.slot(context.symbol(1)), InternalError);
}

}  // namespace
}  // namespace tsfuser
