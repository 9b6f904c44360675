#include "fuser/index/index.h"

#include <gtest/gtest.h>

#include <random>
#include <unordered_map>

#include "fuser/compile.h"
#include "fuser/error.h"
#include "fuser/index/bounds.h"
#include "fuser/index/lanes.h"

namespace tsfuser {
namespace {

int64_t floorDivide(int64_t a, int64_t b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

// An expression beside its value at one point, worked out with plain integers.
struct Sample {
  Index index;
  int64_t value = 0;
};

class RandomIndices {
 public:
  explicit RandomIndices(unsigned seed) : random_(seed) {
    for (int k = 0; k < 2; ++k) {
      const int64_t size = between(1, 9);
      sizes_.push_back({context_.symbol(size, 1), size});
    }
    for (int k = 0; k < 3; ++k) {
      const Sample extent = size();
      const Index variable = context_.variable(extent.index);
      variables_.push_back({variable, variable.isConstant() ? 0 : between(0, extent.value - 1)});
      values_[variable] = variables_.back().value;
    }
  }

  int64_t valueOf(const Index& index) const {
    return hintAt(index, [&](const Index& variable) { return values_.at(variable); });
  }

  Sample expression(int depth) {
    if (depth == 0) {
      const int64_t constant = between(-9, 9);
      return between(0, 3) == 0 ? Sample{constant, constant} : variables_[between(0, 2)];
    }
    const Sample a = expression(depth - 1);
    const Sample b = between(0, 2) == 0 ? expression(between(0, depth - 1)) : size();
    const int64_t quotient = floorDivide(a.value, b.value);
    const int64_t remainder = b.value == 0 ? 0 : a.value - quotient * b.value;
    const Sample c = expression(between(0, depth - 1));
    switch (between(0, 11)) {
      case 0:
        return {a.index - c.index, a.value - c.value};
      case 1:
      case 2:
        return {a.index * b.index + c.index, a.value * b.value + c.value};
      case 3:
      case 4:
        return {a.index / b.index, quotient};
      case 5:
      case 6:
        return {a.index % b.index, remainder};
      case 7:
        return {a.index / b.index * b.index + a.index % b.index + c.index, quotient * b.value + remainder + c.value};
      case 8:
        return {minOf(a.index, b.index) + maxOf(a.index, c.index),
                std::min(a.value, b.value) + std::max(a.value, c.value)};
      case 9:
        return {a.index < b.index, a.value < b.value ? 1 : 0};
      case 10:
        return {anyOf({equal(a.index, c.index), a.index >= b.index}), a.value == c.value || a.value >= b.value ? 1 : 0};
      default:
        return {a.index + c.index, a.value + c.value};
    }
  }

 private:
  int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution<int64_t>(low, high)(random_); }

  Sample size() {
    const int64_t factor = std::vector<int64_t>{1, 2, 3, 4, 8, 12}[between(0, 5)];
    const Sample& symbol = sizes_[between(0, 1)];
    return between(0, 1) == 0 ? Sample{factor, factor} : Sample{symbol.index * factor, symbol.value * factor};
  }

  std::mt19937 random_;
  IndexContext context_;
  std::vector<Sample> sizes_;
  std::vector<Sample> variables_;
  std::unordered_map<Index, int64_t> values_;
};

TEST(Index, RandomExpressionsKeepTheirValueAndStayInTheirBounds) {
  for (unsigned seed = 0; seed < 20000; ++seed) {
    RandomIndices indices(seed);
    const auto [index, value] = indices.expression(static_cast<int>(1 + seed % 4));
    ASSERT_EQ(indices.valueOf(index), value) << "seed " << seed << ": " << toString(index);
    ASSERT_LE(index.lowest(), value) << "seed " << seed << ": " << toString(index);
    ASSERT_GE(index.highest(), value) << "seed " << seed << ": " << toString(index);
    ASSERT_GE(upperBound(index).value_or(value).hint(), value) << "seed " << seed << ": " << toString(index);
    ASSERT_LE(lowerBound(index).value_or(value).hint(), value) << "seed " << seed << ": " << toString(index);
  }
}

TEST(Index, TheDigitsOfAContiguousPositionJoinAgain) {
  IndexContext context;
  const Indices sizes{context.symbol(5, 1), 6, context.symbol(7, 1), 4};
  const Index position = context.variable(product(sizes));
  EXPECT_EQ(flattenCoordinates(unflattenPosition(position, sizes), sizes), position);
}

TEST(Index, AGapInTheStridesKeepsTheDigitsApart) {
  IndexContext context;
  const Index position = context.variable(24);
  EXPECT_EQ(dot(unflattenPosition(position, {4, 6}), {7, 1}), position / 6 * 7 + position % 6);
}

TEST(Index, RegroupingLeavesAgreeingAxesAlone) {
  IndexContext context;
  const Index batch = context.symbol(5, 1);
  const Indices at{context.variable(batch), context.variable(12), context.variable(7)};
  EXPECT_EQ(regroupCoordinates(at, {batch, 12, 7}, {batch, 1, 4, 21}),
            (Indices{at[0], 0, at[1] / 3, at[1] % 3 * 7 + at[2]}));
}

TEST(Index, AQuestionAboutASymbolRecordsItsAnswer) {
  IndexContext context;
  const Index size = context.symbol(10, 1);
  EXPECT_TRUE(holds(size > 0));
  EXPECT_TRUE(context.guards().empty());
  EXPECT_FALSE(holds(size < 8));
  EXPECT_EQ(context.guards(), Indices{size >= 8});
}

TEST(Index, AComparisonThatMayOverflowIsRefused) {
  IndexContext context;
  const Index rows = context.symbol(6, 2);
  const Index columns = context.symbol(4, 2);
  EXPECT_TRUE(holds(rows < kUnbounded));
  EXPECT_THROW(columns - kUnbounded < rows, Unsupported);
  EXPECT_THROW(rows + kUnbounded < 0, Unsupported);
}

TEST(Index, TheLeastIntegerHasARemainder) {
  constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
  IndexContext context;
  const Index stop = context.symbol(7, 2);
  const Index length = stop - context.symbol(2);
  context.notePositive(length);
  EXPECT_EQ((Index(kLeast) % length).hint(), 2);
  EXPECT_EQ((Index(kLeast) % context.symbol(1)).hint(), 0);
}

TEST(Index, AVectorIsAsWideAsItsAlignmentAllows) {
  IndexContext context;
  const Index row = context.variable(100);
  const Index lane = context.variable(8);
  EXPECT_EQ(vectorWidth(row * 24 + lane, lane, 8), 8);
  EXPECT_EQ(vectorWidth(row * 24 + lane + 2, lane, 8), 2);
  EXPECT_EQ(vectorWidth(row * 24 + lane * 2, lane, 8), 1);
  EXPECT_EQ(vectorWidth(row * context.symbol(16, 1) + lane, lane, 8), 8);
  EXPECT_EQ(context.guards().size(), 1);
}

TEST(Index, APackedDivisorDividesExactly) {
  constexpr uint64_t kMost = 0x7fffffff;
  for (const uint64_t divisor : std::vector<uint64_t>{1, 2, 3, 7, 333, 65536, 65537, 1000000007, kMost}) {
    const uint64_t packed = packDivisor(static_cast<int64_t>(divisor));
    for (const uint64_t a : {uint64_t{0}, divisor - 1, divisor, kMost / divisor * divisor - 1, kMost}) {
      EXPECT_EQ(((a * (packed & 0xffffffff) >> 32) + a) >> (packed >> 32), a / divisor) << a << " / " << divisor;
    }
  }
}

}  // namespace
}  // namespace tsfuser
