#include "kernel_cache/emulator/host_compiler.h"

#include <c10/util/ScopeExit.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/ranges.h>
#include <ftw.h>
#include <gnu/lib-names.h>
#include <spawn.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "fuser/error.h"
#include "kernel_cache/kernel_table.h"

namespace tsfuser {
namespace {

namespace fs = std::filesystem;

// A test waits for the compiler far longer than for the kernel, so these do the least work that they can.
std::vector<std::string> compilerFlags() {
  return {
    "-std=c++17", "-O0", "-pipe", "-w", "-fPIC", "-shared", "-s", "-nostdinc", "-nostdlib", "-fno-exceptions",
        "-fno-rtti", "-fno-asynchronous-unwind-tables", "-fno-stack-protector", "-fvisibility=hidden",
        "-fno-strict-aliasing", "-fwrapv", "-ffp-contract=off", "-fno-math-errno",
        "-fsanitize=bounds,integer-divide-by-zero",
#if __GNUC__ >= 12
        "-ftrivial-auto-var-init=pattern",
#endif
        "-Wl,-z,norelro,-z,noseparate-code"
  };
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    // The loader takes a path that it has seen for the library that it loaded from there.
    static std::atomic<int64_t> count{0};
    std::string pattern = fs::absolute(fs::temp_directory_path()) / fmt::format("tsfuser-{}-XXXXXX", count++);
    if (mkdtemp(pattern.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(), "the emulator cannot make " + pattern);
    }
    path_ = pattern;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    // libtorch.so exports a std::filesystem::remove_all of its own, which crashes in a host that links it.
    constexpr int kOpenFolders = 4;
    const auto erase = [](const char* file, const struct stat*, int, FTW*) { return std::remove(file); };
    nftw(path_.c_str(), erase, kOpenFolders, FTW_DEPTH | FTW_PHYS);
  }

  const fs::path& path() const { return path_; }

  fs::path write(const fs::path& name, std::string_view bytes) const {
    fs::path file = path_ / name;
    fs::create_directories(file.parent_path());
    std::ofstream stream(file, std::ios::binary);
    stream << bytes << std::flush;
    TSFUSER_THROW_UNLESS(std::runtime_error, stream.good(), "the emulator cannot write {}", file.string());
    return file;
  }

  std::string read(const fs::path& name) const {
    std::ifstream stream(path_ / name, std::ios::binary);
    return {std::istreambuf_iterator<char>(stream), std::istreambuf_iterator<char>()};
  }

 private:
  fs::path path_;
};

// Whether `command` succeeded. What it prints goes to the file `log`.
bool run(std::vector<std::string> command, const fs::path& log) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) {
    arguments.push_back(word.data());
  }
  arguments.push_back(nullptr);

  // A host that preloads tsfuser would have the compiler load all of torch.
  std::vector<char*> environment;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (std::string_view(*variable).rfind("LD_PRELOAD=", 0) != 0) {
      environment.push_back(*variable);
    }
  }
  environment.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const auto destroyer = c10::make_scope_exit([&] { posix_spawn_file_actions_destroy(&actions); });
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  if (const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environment.data())) {
    throw std::system_error(error, std::generic_category(), "the emulator needs a C++ compiler, and cannot run c++");
  }
  // Where the host ignores SIGCHLD this still waits, but gives no status.
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  return status == 0;
}

}  // namespace

std::string hostKey(const std::string& name, const std::string& source) {
  static const std::string* const toolchain = [] {
    utsname system{};
    uname(&system);
    return new std::string(fmt::format("emulator {} {} {} {}", &system.machine[0], fmt::join(compilerFlags(), " "),
                                       digestOf(deviceHeaders()), digestOf(emulatorHeaders())));
  }();
  return fmt::format("{} {}\n{}", *toolchain, name, source);
}

std::string compileForHost(const std::string& name, const std::string& source) {
  const TemporaryFolder folder;
  for (const auto* headers : {&deviceHeaders(), &emulatorHeaders()}) {
    for (const DeviceHeader& header : *headers) {
      folder.write(header.name, header.text);
    }
  }
  const fs::path file = folder.write(
      "kernel.cpp",
      fmt::format("#include \"tsfuser/base.cuh\"\n#line 1 \"kernel.cu\"\n{}\nTSFUSER_EMULATE({})\n", source, name));

  std::vector<std::string> command = compilerFlags();
  command.insert(command.begin(), "c++");
  command.insert(command.end(), {"-I", folder.path(), file, "-o", folder.path() / "kernel.so"});
  const bool succeeded = run(std::move(command), folder.path() / "log");
  std::string binary = folder.read("kernel.so");
  TSFUSER_THROW_UNLESS(std::runtime_error, succeeded && !binary.empty(), "c++ cannot compile kernel {}:\n{}\n{}", name,
                       folder.read("log"), source);
  return binary;
}

tsfuser_emulator::Block& loadHostKernel(const std::string& binary) {
  // Kernels are linked against nothing, which is quicker, and find the math functions here.
  [[maybe_unused]] static void* const math = dlopen(LIBM_SO, RTLD_NOW | RTLD_GLOBAL);

  const TemporaryFolder folder;
  void* const library = dlopen(folder.write("kernel.so", binary).c_str(), RTLD_NOW | RTLD_LOCAL);
  TSFUSER_THROW_UNLESS(std::runtime_error, library != nullptr,
                       "the emulator cannot load a kernel: {}. TMPDIR must name a folder that allows programs to run",
                       dlerror());
  return *static_cast<tsfuser_emulator::Block*>(dlsym(library, "tsfuser_block"));
}

}  // namespace tsfuser
