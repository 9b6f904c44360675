#include "fuser/ir/iter_domain.h"

#include <array>

namespace tsfuser {

bool isBlockParallel(ParallelType type) {
  return type >= ParallelType::BIDx && type <= ParallelType::BIDz;
}

bool isThreadParallel(ParallelType type) {
  return type >= ParallelType::TIDx;
}

bool isLaunchParallel(ParallelType type) {
  return type >= ParallelType::BIDx;
}

const char* parallelTypeName(ParallelType type) {
  constexpr std::array<const char*, 9> kNames{"Serial", "Unroll", "Vectorize", "BIDx", "BIDy",
                                              "BIDz",   "TIDx",   "TIDy",      "TIDz"};
  return kNames.at(static_cast<size_t>(type));
}

}  // namespace tsfuser
