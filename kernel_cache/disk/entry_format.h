#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tsfuser {

// The bytes of a cache file: a line with the format's version, a line with the binary's checksum and both
// lengths, the whole key and the binary. Holding the key makes a collision of file names harmless.
std::string encodeEntry(std::string_view key, std::string_view binary);

// The binary in `bytes`, if they are exactly what encodeEntry gave for `key`.
std::optional<std::string> decodeEntry(std::string_view key, std::string_view bytes);

}  // namespace tsfuser
