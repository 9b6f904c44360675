#include "fuser/ir/iter_domain.h"

#include "fuser/error.h"

namespace tsfuser {

bool isBlockParallel(ParallelType type) {
  return type == ParallelType::BIDx || type == ParallelType::BIDy || type == ParallelType::BIDz;
}

bool isThreadParallel(ParallelType type) {
  return type == ParallelType::TIDx || type == ParallelType::TIDy || type == ParallelType::TIDz;
}

bool isLaunchParallel(ParallelType type) {
  return isBlockParallel(type) || isThreadParallel(type);
}

const char* parallelTypeName(ParallelType type) {
  switch (type) {
    case ParallelType::Serial:
      return "Serial";
    case ParallelType::Unroll:
      return "Unroll";
    case ParallelType::Vectorize:
      return "Vectorize";
    case ParallelType::BIDx:
      return "BIDx";
    case ParallelType::BIDy:
      return "BIDy";
    case ParallelType::BIDz:
      return "BIDz";
    case ParallelType::TIDx:
      return "TIDx";
    case ParallelType::TIDy:
      return "TIDy";
    case ParallelType::TIDz:
      return "TIDz";
  }
  throw UserError("there is no such parallel type");
}

}  // namespace tsfuser
