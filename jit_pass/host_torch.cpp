#include "jit_pass/host_torch.h"

#include <caffe2/core/common.h>
#include <fmt/format.h>

namespace tsfuser {
namespace {

using BuildOptions = std::map<std::string, std::string>;

std::string releaseIn(const BuildOptions& options) {
  const auto found = options.find("TORCH_VERSION");
  return found != options.end() ? found->second : "unknown";
}

}  // namespace

bool hostHasOwnTorch() {
  static const bool is_own = [] {
    // The macro is in the headers that tsfuser was compiled with, and the function is in the library that is loaded.
    const std::string built_for = releaseIn(CAFFE2_BUILD_STRINGS);
    const std::string loaded = releaseIn(caffe2::GetBuildOptions());
    if (built_for != loaded) {
      fmt::print(stderr, "tsfuser is off: it was built for libtorch {}, but this program has libtorch {}.\n", built_for,
                 loaded);
    }
    return built_for == loaded;
  }();
  return is_own;
}

}  // namespace tsfuser
