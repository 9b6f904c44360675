#pragma once

#include <set>
#include <string>

namespace tsfuser::codegen {

// Indented lines of source, and the device headers that they need.
class SourceWriter {
 public:
  void line(const std::string& text) { text_.append(2 * depth_, ' ').append(text).push_back('\n'); }
  void indent() { ++depth_; }
  void outdent() { --depth_; }
  void include(const char* header) { headers_.insert(header); }

  const std::string& text() const { return text_; }
  const std::set<std::string>& headers() const { return headers_; }

 private:
  std::string text_;
  size_t depth_ = 1;
  std::set<std::string> headers_;
};

}  // namespace tsfuser::codegen
