#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace tsfuser {

// The caller asked for something that is wrong: shapes that do not broadcast, an illegal schedule.
class UserError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

// The request is sound, but the compiler does not take it. A group then runs unfused, without a warning.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A fault in tsfuser itself.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace tsfuser

// The message is formatted only on failure.
#define TSFUSER_THROW_UNLESS(Error, condition, ...) \
  do {                                              \
    if (!(condition)) {                             \
      throw Error(::fmt::format(__VA_ARGS__));      \
    }                                               \
  } while (false)

#define TSFUSER_CHECK(condition, ...) TSFUSER_THROW_UNLESS(::tsfuser::UserError, condition, __VA_ARGS__)
#define TSFUSER_SUPPORT(condition, ...) TSFUSER_THROW_UNLESS(::tsfuser::Unsupported, condition, __VA_ARGS__)
#define TSFUSER_ASSERT(condition, ...) \
  TSFUSER_THROW_UNLESS(::tsfuser::InternalError, condition, "tsfuser internal error: " __VA_ARGS__)
