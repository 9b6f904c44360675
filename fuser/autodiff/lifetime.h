#pragma once

#include <cstdint>

namespace tsfuser {

// What becomes of the memory of one of forward's inputs or outputs between forward and backward.
enum class Lifetime : uint8_t {
  Changes,   // it may be overwritten, so backward can rely only on a copy
  Stays,     // it keeps its values, but saving it keeps it from being freed
  Retained,  // it keeps its values, and something else holds it until backward anyway
};

}  // namespace tsfuser
