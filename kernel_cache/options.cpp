#include "kernel_cache/options.h"

#include <c10/util/Exception.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <limits>
#include <list>
#include <mutex>
#include <sstream>
#include <vector>

namespace tsfuser {
namespace {

// The variable's value, or an empty string.
std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string normalized(std::string_view text) {
  std::string word;
  for (const char c : text) {
    if (c != ' ') {
      word += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    }
  }
  return word;
}

// A word that a list may hold, and what it does.
struct Flag {
  Flag(std::string_view name, bool* target) : Flag(name, target, true) {}
  template <class T>
  Flag(std::string_view name, T* target, T value) : word(name), set([target, value] { *target = value; }) {}

  std::string_view word;
  std::function<void()> set;
};

void readList(const char* name, const std::vector<Flag>& flags) {
  std::istringstream list(normalized(environment(name)));
  for (std::string word; std::getline(list, word, ',');) {
    const auto flag = std::find_if(flags.begin(), flags.end(), [&](const Flag& f) { return f.word == word; });
    if (flag != flags.end()) {
      flag->set();
    } else if (!word.empty()) {
      std::vector<std::string_view> valid(flags.size());
      std::transform(flags.begin(), flags.end(), valid.begin(), [](const Flag& f) { return f.word; });
      TORCH_WARN(fmt::format("tsfuser: ignoring '{}' in {}. Valid options: {}", word, name, fmt::join(valid, ", ")));
    }
  }
}

std::string cacheDirectory() {
  std::filesystem::path path = environment("TSFUSER_CACHE_DIR");
  if (path.empty()) {
    const std::filesystem::path xdg = environment("XDG_CACHE_HOME");
    const std::filesystem::path home = environment("HOME");
    if (xdg.is_absolute()) {
      path = xdg / "tsfuser";
    } else if (!home.empty()) {
      path = home / ".cache" / "tsfuser";
    }
  }
  // The program may change its working directory later.
  std::error_code ignored;
  return std::filesystem::absolute(path, ignored).string();
}

std::optional<int64_t> mebibytesFromEnvironment(const char* name) {
  const std::string text = environment(name);
  if (text.empty()) {
    return std::nullopt;
  }
  constexpr int kShift = 20;
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count < 0) {
    TORCH_WARN(fmt::format("tsfuser: ignoring {}={}. It takes a whole number of MiB, or 0 for none", name, text));
    return std::nullopt;
  }
  return std::min(count, std::numeric_limits<int64_t>::max() >> kShift) << kShift;
}

Options readOptions() {
  Options result;
  result.emulate = booleanFromEnvironment("TSFUSER_EMULATE").value_or(false);
  result.strict = booleanFromEnvironment("TSFUSER_STRICT").value_or(false);
  readList("TSFUSER_EMULATOR", {{"reverse", &result.emulator.reverse},
                                {"tiny", &result.emulator.tiny},
                                {"no_clusters", &result.emulator.no_clusters},
                                {"host_scalars", &result.emulator.host_scalars},
                                {"nvrtc", &result.emulator.nvrtc},
                                {"separate_memory", &result.emulator.separate_memory},
                                {"partition", &result.emulator.partition},
                                {"t4", &result.emulator.gpu, EmulatedGpu::T4},
                                {"a100", &result.emulator.gpu, EmulatedGpu::A100},
                                {"l4", &result.emulator.gpu, EmulatedGpu::L4},
                                {"h100", &result.emulator.gpu, EmulatedGpu::H100},
                                {"b200", &result.emulator.gpu, EmulatedGpu::B200}});
  for (const char* name : {"TSFUSER_DISABLE", "PYTORCH_NVFUSER_DISABLE"}) {
    readList(name, {{"fallback", &result.strict}, {"fma", &result.fma, false}});
  }
  for (const char* name : {"TSFUSER_DUMP", "PYTORCH_NVFUSER_DUMP"}) {
    readList(name, {{"fusion_ir", &result.dump_fusion_ir},
                    {"kernel_graph", &result.dump_kernel_graph},
                    {"cuda_kernel", &result.dump_cuda_kernel},
                    {"launch_param", &result.dump_launch_param},
                    {"dump_eff_bandwidth", &result.dump_bandwidth}});
  }
  result.cache_dir = cacheDirectory();
  result.cache_max_bytes = mebibytesFromEnvironment("TSFUSER_CACHE_MAX_MB").value_or(result.cache_max_bytes);
  result.nvrtc_library = environment("TSFUSER_NVRTC");
  result.replay = booleanFromEnvironment("TSFUSER_REPLAY").value_or(result.replay);
  result.replay_threads = booleanFromEnvironment("TSFUSER_REPLAY_THREADS").value_or(result.replay_threads);
  result.replay_max_bytes = mebibytesFromEnvironment("TSFUSER_REPLAY_MAX_MB").value_or(result.replay_max_bytes);
  return result;
}

std::atomic<const Options*> current{nullptr};

// Every version is kept, so that readers need no lock.
const Options* keep(Options version) {
  static std::mutex mutex;
  static auto* const versions = new std::list<Options>;
  const std::lock_guard<std::mutex> lock(mutex);
  return &versions->emplace_back(std::move(version));
}

}  // namespace

const Options& options() {
  if (const Options* replacement = current.load(std::memory_order_acquire)) {
    return *replacement;
  }
  static const Options* const initial = keep(readOptions());
  return *initial;
}

void setOptions(Options replacement) {
  current.store(keep(std::move(replacement)), std::memory_order_release);
}

void reloadOptions() {
  setOptions(readOptions());
}

std::optional<bool> parseBoolean(std::string_view text) {
  const std::string word = normalized(text);
  if (word == "1" || word == "true" || word == "on" || word == "yes") {
    return true;
  }
  if (word == "0" || word == "false" || word == "off" || word == "no") {
    return false;
  }
  return std::nullopt;
}

std::optional<bool> booleanFromEnvironment(const char* name) {
  const std::string text = environment(name);
  const std::optional<bool> value = parseBoolean(text);
  if (!value && !text.empty()) {
    TORCH_WARN(fmt::format("tsfuser: ignoring {}={}. Valid values: 1, true, on, yes, 0, false, off, no", name, text));
  }
  return value;
}

}  // namespace tsfuser
