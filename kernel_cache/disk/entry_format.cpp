#include "kernel_cache/disk/entry_format.h"

#include <fmt/format.h>

namespace tsfuser {
namespace {

// Always of one length.
std::string header(std::string_view key, std::string_view binary) {
  return fmt::format("tsfuser kernel 1\n{:016x} {:016x} {:016x}\n", std::hash<std::string_view>()(binary), key.size(),
                     binary.size());
}

}  // namespace

std::string encodeEntry(std::string_view key, std::string_view binary) {
  return header(key, binary).append(key).append(binary);
}

std::optional<std::string> decodeEntry(std::string_view key, std::string_view bytes) {
  static const size_t header_size = header("", "").size();
  if (bytes.size() < header_size + key.size() || bytes.substr(header_size, key.size()) != key) {
    return std::nullopt;
  }
  const std::string_view binary = bytes.substr(header_size + key.size());
  if (bytes.substr(0, header_size) != header(key, binary)) {
    return std::nullopt;
  }
  return std::string(binary);
}

}  // namespace tsfuser
