#include "kernel_cache/stats.h"

namespace tsfuser {

Counters& counters() {
  static Counters instance;
  return instance;
}

}  // namespace tsfuser
