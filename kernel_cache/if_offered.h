#pragma once

#include <type_traits>

namespace tsfuser {

// Calls `use(object)` if that compiles. It is for members that only some of the supported torch releases have: `use` is
// a generic lambda whose return type names the member.
template <class Object, class Use>
void ifOffered(Object& object, const Use& use) {
  if constexpr (std::is_invocable_v<Use, Object&>) {
    use(object);
  }
}

}  // namespace tsfuser
