#pragma once

// More elementwise ops that are written with those of arithmetic.h.

#include "fuser/ops/arithmetic.h"

namespace tsfuser {

// These take any nonzero value as true, and give a Bool.
Term logicalNot(const Term& x);
Term logicalAnd(const Term& a, const Term& b);
Term logicalOr(const Term& a, const Term& b);
Term logicalXor(const Term& a, const Term& b);

Term isPosInf(const Term& x);
Term isNegInf(const Term& x);

// The inverse of erfc.
Term erfcInv(const Term& x);

}  // namespace tsfuser
