#include "kernel_cache/cuda/nvrtc.h"

#include <c10/core/CPUAllocator.h>
#include <c10/util/ScopeExit.h>
#include <fmt/ranges.h>
#include <nvrtc.h>

#include <algorithm>
#include <filesystem>

#include "kernel_cache/c_locale.h"
#include "kernel_cache/cuda/symbols.h"
#include "kernel_cache/kernel_table.h"
#include "kernel_cache/options.h"

namespace tsfuser {
namespace {

namespace fs = std::filesystem;

std::string libraryPathOf(const void* address) {
  Dl_info info{};
  dladdr(address, &info);
  return info.dli_fname != nullptr ? info.dli_fname : "";
}

// Where pip puts the NVRTC that torch depends on, and then the loader's own search.
std::vector<std::string> candidates() {
  if (!options().nvrtc_library.empty()) {
    return {options().nvrtc_library};
  }
  const std::string name = fmt::format("libnvrtc.so.{}", TSFUSER_CUDA_MAJOR);
  const fs::path torch_library = libraryPathOf(reinterpret_cast<const void*>(&c10::GetCPUAllocator));
  const fs::path wheels = torch_library.parent_path() / "../../nvidia";
  return {wheels / fmt::format("cu{}", TSFUSER_CUDA_MAJOR) / "lib" / name, wheels / "cuda_nvrtc/lib" / name, name};
}

void* openLibrary() {
  for (const std::string& candidate : candidates()) {
    if (void* const library = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL)) {
      return library;
    }
  }
  throw std::runtime_error(
      fmt::format("NVRTC cannot be loaded ({}). Reinstall torch with its NVIDIA packages, or set TSFUSER_NVRTC to the "
                  "path of libnvrtc.so.{}",
                  dlerror(), TSFUSER_CUDA_MAJOR));
}

struct Nvrtc {
  void* const library = openLibrary();
  TSFUSER_SYMBOL(nvrtcVersion);
  TSFUSER_SYMBOL(nvrtcGetErrorString);
  TSFUSER_SYMBOL(nvrtcGetNumSupportedArchs);
  TSFUSER_SYMBOL(nvrtcGetSupportedArchs);
  TSFUSER_SYMBOL(nvrtcCreateProgram);
  TSFUSER_SYMBOL(nvrtcDestroyProgram);
  TSFUSER_SYMBOL(nvrtcCompileProgram);
  TSFUSER_SYMBOL(nvrtcGetProgramLogSize);
  TSFUSER_SYMBOL(nvrtcGetProgramLog);
  TSFUSER_SYMBOL(nvrtcGetCUBINSize);
  TSFUSER_SYMBOL(nvrtcGetCUBIN);
  TSFUSER_SYMBOL(nvrtcGetPTXSize);
  TSFUSER_SYMBOL(nvrtcGetPTX);
  NvrtcInfo info;
  const std::string headers_digest = digestOf(deviceHeaders());

  Nvrtc() {
    int major = 0;
    int minor = 0;
    check(nvrtcVersion(&major, &minor));
    info.version = major * 1000 + minor * 10;
    info.path = fs::path(libraryPathOf(reinterpret_cast<const void*>(nvrtcVersion))).lexically_normal();
    // NVRTC opens its builtins by name when it first compiles, and some wheels do not tell the loader to look beside
    // it. The loader does find a library of that name that is open already.
    const fs::path builtins =
        fs::canonical(info.path).replace_filename(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
    dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
  }

  void check(nvrtcResult result) const {
    TSFUSER_THROW_UNLESS(std::runtime_error, result == NVRTC_SUCCESS, "NVRTC failed: {}", nvrtcGetErrorString(result));
  }

  std::string fetch(nvrtcProgram program, nvrtcResult (*size_of)(nvrtcProgram, size_t*),
                    nvrtcResult (*get)(nvrtcProgram, char*)) const {
    size_t size = 0;
    check(size_of(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  }
};

const Nvrtc& nvrtc() {
  static const Nvrtc* const instance = new Nvrtc;
  return *instance;
}

std::vector<std::string> flagsFor(const NvrtcTarget& target) {
  // The code generator decides where a product and a sum contract, so that the schedule cannot change a result.
  std::vector<std::string> flags{
      "--std=c++17", "--fmad=false",
      fmt::format("--gpu-architecture={}_{}", target.ptx ? "compute" : "sm", target.architecture)};
  if (nvrtc().info.version >= 12040) {
    flags.emplace_back("--minimal");
  }
  // NVRTC's own cache would repeat ours, and it starts CUDA, after which a process cannot fork.
  if (nvrtc().info.version >= 12090) {
    flags.emplace_back("--no-cache");
  }
  return flags;
}

}  // namespace

const NvrtcInfo& nvrtcInfo() {
  return nvrtc().info;
}

NvrtcTarget nvrtcTarget(int architecture) {
  const Nvrtc& api = nvrtc();
  int count = 0;
  api.check(api.nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  api.check(api.nvrtcGetSupportedArchs(known.data()));
  const auto newer = std::upper_bound(known.begin(), known.end(), architecture);
  TSFUSER_THROW_UNLESS(std::runtime_error, newer != known.begin(),
                       "{} cannot compile for compute capability {}.{}. Install a torch built for an older CUDA",
                       api.info.path, architecture / 10, architecture % 10);
  return {*(newer - 1), *(newer - 1) != architecture};
}

std::string nvrtcKey(const std::string& source, const NvrtcTarget& target) {
  return fmt::format("nvrtc {} {} {}\n{}", nvrtc().info.version, fmt::join(flagsFor(target), " "),
                     nvrtc().headers_digest, source);
}

std::string compileWithNvrtc(const std::string& source, const NvrtcTarget& target) {
  const Nvrtc& api = nvrtc();
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const DeviceHeader& header : deviceHeaders()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  const std::vector<std::string> flags = flagsFor(target);
  std::vector<const char*> words(flags.size());
  std::transform(flags.begin(), flags.end(), words.begin(), [](const std::string& flag) { return flag.c_str(); });

  // This also puts back the thread's locale, which some releases of NVRTC change.
  const CLocaleScope locale;
  nvrtcProgram program = nullptr;
  api.check(api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()), texts.data(),
                                   names.data()));
  const auto destroyer = c10::make_scope_exit([&] { api.nvrtcDestroyProgram(&program); });
  const nvrtcResult result = api.nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data());
  TORCH_CHECK_WITH(OutOfMemoryError, result != NVRTC_ERROR_OUT_OF_MEMORY, "NVRTC ran out of host memory");
  TSFUSER_THROW_UNLESS(std::runtime_error, result == NVRTC_SUCCESS, "NVRTC cannot compile a kernel ({}):\n{}\n{}",
                       api.nvrtcGetErrorString(result),
                       api.fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog).c_str(), source);
  return target.ptx ? api.fetch(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)
                    : api.fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

}  // namespace tsfuser
