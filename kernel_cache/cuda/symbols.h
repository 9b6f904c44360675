#pragma once

#include <dlfcn.h>

#include "fuser/error.h"

namespace tsfuser {

inline void* findSymbol(void* library, const char* name) {
  void* const symbol = dlsym(library, name);
  TSFUSER_THROW_UNLESS(std::runtime_error, symbol != nullptr, "a CUDA library is too old: {}", dlerror());
  return symbol;
}

}  // namespace tsfuser

#define TSFUSER_QUOTE(name) #name

// Declares a member that points to the function `name` in the open `library`. cuda.h turns some names into versioned
// ones, such as cuCtxPushCurrent_v2, and that happens here before the name is quoted.
#define TSFUSER_SYMBOL(name) \
  decltype(&::name) const name = reinterpret_cast<decltype(&::name)>(findSymbol(library, TSFUSER_QUOTE(name)))
