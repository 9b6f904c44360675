#pragma once

#include <c10/util/Exception.h>

#include <string>
#include <vector>

namespace tsfuser {

// Collects this thread's TORCH_WARN messages while it lives.
class RecordedWarnings : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override { messages_.push_back(warning.msg()); }
  const std::vector<std::string>& messages() const { return messages_; }

 private:
  std::vector<std::string> messages_;
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

}  // namespace tsfuser
