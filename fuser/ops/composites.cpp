#include "fuser/ops/composites.h"

#include <cmath>
#include <limits>

namespace tsfuser {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Term truth(const Term& x) {
  return convert(x, DataType::Bool);
}

}  // namespace

Term logicalNot(const Term& x) {
  return ~truth(x);
}

Term logicalAnd(const Term& a, const Term& b) {
  return truth(a) & truth(b);
}

Term logicalOr(const Term& a, const Term& b) {
  return truth(a) | truth(b);
}

Term logicalXor(const Term& a, const Term& b) {
  return truth(a) ^ truth(b);
}

Term isPosInf(const Term& x) {
  return eq(x, kInfinity);
}

Term isNegInf(const Term& x) {
  return eq(x, -kInfinity);
}

Term erfcInv(const Term& x) {
  // erfinv(1 - x) loses the digits of a small x. There, Newton's method solves log(erfc(y)) = log(x), starting from the
  // asymptotic form of erfc.
  constexpr double kSmall = 0.01;
  constexpr int kNewtonSteps = 3;
  const Term log_x = log(x);
  Term y = sqrt(-log_x - log(log_x * -M_PI) * 0.5);
  for (int step = 0; step < kNewtonSteps; ++step) {
    const Term log_erfc = log(erfc(y));
    y = y + (log_erfc - log_x) * (exp(square(y) + log_erfc) * (1 / M_2_SQRTPI));
  }
  return where((x > 0) & (x < kSmall), y, erfinv(1.0 - x));
}

}  // namespace tsfuser
