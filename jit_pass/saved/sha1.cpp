// SHA-1, as FIPS 180-4 defines it.

#include "jit_pass/saved/sha1.h"

#include <fmt/ranges.h>

#include <array>
#include <cstdint>

namespace tsfuser {
namespace {

using Digest = std::array<uint32_t, 5>;

constexpr size_t kBlockBytes = 64;

uint32_t rotateLeft(uint32_t word, int bits) {
  return word << bits | word >> (32 - bits);
}

// The text, a set bit, zeros, and the text's length in bits, which ends a block.
std::string padded(std::string_view text) {
  std::string message(text);
  message += '\x80';
  while ((message.size() + sizeof(uint64_t)) % kBlockBytes != 0) {
    message += '\0';
  }
  for (int shift = 56; shift >= 0; shift -= 8) {
    message += static_cast<char>(uint64_t{8} * text.size() >> shift);
  }
  return message;
}

void addBlock(std::string_view block, Digest& digest) {
  std::array<uint32_t, 80> words{};
  for (size_t k = 0; k < kBlockBytes; ++k) {
    words[k / 4] = words[k / 4] << 8 | static_cast<unsigned char>(block[k]);
  }
  for (size_t k = 16; k < words.size(); ++k) {
    words[k] = rotateLeft(words[k - 3] ^ words[k - 8] ^ words[k - 14] ^ words[k - 16], 1);
  }
  Digest state = digest;
  for (size_t k = 0; k < words.size(); ++k) {
    const auto [a, b, c, d, e] = state;
    const uint32_t mixed = k < 20   ? ((b & c) | (~b & d)) + 0x5A827999
                           : k < 40 ? (b ^ c ^ d) + 0x6ED9EBA1
                           : k < 60 ? ((b & c) | (b & d) | (c & d)) + 0x8F1BBCDC
                                    : (b ^ c ^ d) + 0xCA62C1D6;
    state = {rotateLeft(a, 5) + mixed + e + words[k], a, rotateLeft(b, 30), c, d};
  }
  for (size_t k = 0; k < digest.size(); ++k) {
    digest[k] += state[k];
  }
}

}  // namespace

std::string sha1(std::string_view text) {
  const std::string message = padded(text);
  Digest digest{0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0};
  for (size_t start = 0; start < message.size(); start += kBlockBytes) {
    addBlock(std::string_view(message).substr(start, kBlockBytes), digest);
  }
  return fmt::format("{:08x}", fmt::join(digest, ""));
}

}  // namespace tsfuser
