#include "fuser/ops/arithmetic.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "fuser/error.h"
#include "fuser/ops/inputs.h"
#include "fuser/ops/normalisations.h"
#include "fuser/ops/primitive_table.h"

namespace tsfuser {
namespace {

class Arithmetic : public ::testing::Test {
 protected:
  static Term tensor(const std::vector<int64_t>& sizes, DataType dtype = DataType::Float) {
    return makeConcreteTensor(sizes, dtype);
  }

  Fusion fusion_;
  FusionGuard guard_{&fusion_};
};

TEST_F(Arithmetic, NumbersAndScalarsWidenOnlyToAHigherCategory) {
  EXPECT_EQ((tensor({4}, DataType::Int8) + 1000).dtype(), DataType::Int8);
  EXPECT_EQ((tensor({4}, DataType::Int8) + 0.5).dtype(), DataType::Float);
  EXPECT_EQ((tensor({4}, DataType::Bool) + 1).dtype(), DataType::Int64);
  EXPECT_EQ((tensor({4}) * tensor({}, DataType::Double)).dtype(), DataType::Float);
  EXPECT_EQ((tensor({4}, DataType::Int32) * tensor({}, DataType::Double)).dtype(), DataType::Double);
  EXPECT_EQ((tensor({4}, DataType::UInt8) - tensor({4}, DataType::Int8)).dtype(), DataType::Int16);
}

TEST_F(Arithmetic, SixteenBitFloatsAreComputedInFloat) {
  EXPECT_EQ(exp(tensor({4}, DataType::Half)).dtype(), DataType::Float);
  EXPECT_EQ(sum(tensor({4}, DataType::BFloat16), {0}).dtype(), DataType::Float);
}

TEST_F(Arithmetic, DivisionOfIntegersIsTrueDivision) {
  const Term whole = tensor({4}, DataType::Int32);
  EXPECT_EQ((whole / whole).dtype(), DataType::Float);
  EXPECT_EQ(floorDiv(whole, whole).dtype(), DataType::Int32);
  EXPECT_EQ((whole < 2).dtype(), DataType::Bool);
}

TEST_F(Arithmetic, ShapesBroadcastFromTheLastAxis) {
  EXPECT_EQ((tensor({3, 1, 5}) + tensor({4, 1}))->sizes(), (Indices{3, 4, 5}));
  EXPECT_THROW(tensor({3, 4}) + tensor({3}), UserError);
}

TEST_F(Arithmetic, AnOpRefusesATypeThatItIsNotDefinedFor) {
  EXPECT_THAT([] { return tensor({4}) & 1; },
              testing::ThrowsMessage<UserError>(testing::HasSubstr("and is not defined for float")));
  EXPECT_THROW(-tensor({4}, DataType::Bool), UserError);
}

TEST_F(Arithmetic, ReductionsKeepOrDropTheirAxes) {
  const Term x = tensor({3, 4, 5});
  EXPECT_EQ(sum(x, {0, -1})->sizes(), (Indices{4}));
  EXPECT_EQ(max(x, {-2}, true)->sizes(), (Indices{3, 1, 5}));
  EXPECT_EQ(sumToSize(x, {4, 1})->sizes(), (Indices{4, 1}));
  EXPECT_EQ(argMax(x, {1}).dtype(), DataType::Int64);
  EXPECT_THROW(mean(x, {3}), UserError);
}

TEST_F(Arithmetic, NoGradientPassesAConditionOrADetach) {
  EXPECT_FALSE(passesGradient(Op::Where, 0));
  EXPECT_TRUE(passesGradient(Op::Where, 2));
  EXPECT_FALSE(passesGradient(Op::Detach, 0));
  const Term x = tensor({4});
  EXPECT_TRUE(passesGradient(Op::Floor, 0));
  EXPECT_EQ(operandGradient(*floor(x)->definition(), 0, x), nullptr);
}

TEST(Literals, KeepEveryDigit) {
  EXPECT_EQ(spellNumber(0.1, DataType::Double), "0.1");
  EXPECT_EQ(spellNumber(1.0 / 3, DataType::Double), "0.3333333333333333");
  EXPECT_EQ(spellNumber(1.0 / 3, DataType::Float), "0.33333334f");
  EXPECT_EQ(spellNumber(int64_t{2}, DataType::Float), "2.0f");
  EXPECT_EQ(spellNumber(-0.0, DataType::Float), "(-0.0f)");
  EXPECT_EQ(spellNumber(1e300, DataType::Float), "floatFromBits(0x7f800000u)");
  EXPECT_EQ(spellNumber(std::nan(""), DataType::Half), "toHalf(floatFromBits(0x7fc00000u))");
}

TEST(Literals, HaveTheirOwnType) {
  EXPECT_EQ(spellNumber(std::numeric_limits<int64_t>::min(), DataType::Int64), "(-9223372036854775807LL - 1)");
  EXPECT_EQ(spellNumber(int64_t{-1}, DataType::UInt8), "((uint8_t)255)");
  EXPECT_EQ(spellNumber(int64_t{7}, DataType::Bool), "true");
}

TEST(Spellings, ApproximateOnlyWhereAsked) {
  EXPECT_EQ(spellOp(Op::Exp, {"x"}, {DataType::Float}, DataType::Float, false).text, "expf(x)");
  EXPECT_EQ(spellOp(Op::Exp, {"x"}, {DataType::Float}, DataType::Float, true).text, "fastExp(x)");
  EXPECT_EQ(spellOp(Op::Exp, {"x"}, {DataType::Double}, DataType::Double, true).text, "exp(x)");
}

}  // namespace
}  // namespace tsfuser
