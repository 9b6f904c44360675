#pragma once

#include <string>
#include <string_view>

namespace tsfuser {

// The SHA-1 digest of `text` as 40 hexadecimal digits. c10::sha1 gives its digest only through a stream in the global
// C++ locale, which may put separators between the digits.
std::string sha1(std::string_view text);

}  // namespace tsfuser
