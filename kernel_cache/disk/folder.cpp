#include "kernel_cache/disk/folder.h"

#include <c10/util/ScopeExit.h>
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

namespace tsfuser {
namespace {

template <class Result>
Result checked(Result result, const char* action) {
  if (result < 0) {
    throw std::system_error(errno, std::generic_category(), action);
  }
  return result;
}

bool hasTrustedOwner(const struct stat& status) {
  return status.st_uid == geteuid() || status.st_uid == 0;
}

bool othersCanWrite(const struct stat& status) {
  return (status.st_mode & (S_IWGRP | S_IWOTH)) != 0;
}

}  // namespace

std::optional<TrustedFolder> TrustedFolder::open(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0 && errno == ENOENT) {
    return std::nullopt;
  }
  TrustedFolder folder(checked(descriptor, "it cannot be opened"));
  struct stat status {};
  checked(fstat(descriptor, &status), "it cannot be examined");
  if (!hasTrustedOwner(status)) {
    throw std::runtime_error("it holds code, and belongs to another user");
  }
  if (othersCanWrite(status)) {
    throw std::runtime_error("it holds code, and other users can write to it (chmod go-w mends that)");
  }
  return folder;
}

TrustedFolder TrustedFolder::create(const std::string& path) {
  std::filesystem::path prefix;
  for (const std::filesystem::path& part : std::filesystem::path(path)) {
    prefix /= part;
    if (mkdir(prefix.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
      checked(-1, "it cannot be made");
    }
  }
  std::optional<TrustedFolder> folder = open(path);
  if (!folder) {
    throw std::runtime_error("it is a link to nothing, or was removed at once");
  }
  return std::move(*folder);
}

TrustedFolder::TrustedFolder(TrustedFolder&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}

TrustedFolder::~TrustedFolder() {
  if (descriptor_ >= 0) {
    close(descriptor_);
  }
}

bool TrustedFolder::writable() const {
  return faccessat(descriptor_, ".", W_OK, AT_EACCESS) == 0;
}

std::vector<TrustedFolder::File> TrustedFolder::list() const {
  DIR* const stream = fdopendir(checked(openat(descriptor_, ".", O_RDONLY | O_CLOEXEC), "it cannot be listed"));
  checked(stream != nullptr ? 0 : -1, "it cannot be listed");
  const auto closer = c10::make_scope_exit([&] { closedir(stream); });
  constexpr int64_t kNanosecondsPerSecond = 1'000'000'000;
  std::vector<File> files;
  while (const dirent* entry = readdir(stream)) {
    struct stat status {};
    if (fstatat(descriptor_, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode)) {
      files.push_back(
          {entry->d_name, status.st_size, status.st_mtim.tv_sec * kNanosecondsPerSecond + status.st_mtim.tv_nsec});
    }
  }
  return files;
}

std::optional<std::string> TrustedFolder::read(const std::string& name, int64_t max_bytes) const {
  const int file = openat(descriptor_, name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) {
    return std::nullopt;
  }
  const auto closer = c10::make_scope_exit([&] { close(file); });
  struct stat status {};
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || !hasTrustedOwner(status) || othersCanWrite(status) ||
      status.st_size > max_bytes) {
    return std::nullopt;
  }
  std::string bytes(status.st_size, '\0');
  if (TEMP_FAILURE_RETRY(::read(file, bytes.data(), bytes.size())) != status.st_size) {
    return std::nullopt;
  }
  futimens(file, nullptr);
  return bytes;
}

void TrustedFolder::write(const std::string& name, const std::string& temporary, std::string_view bytes) const {
  // The folder keeps others out. Readable files let its owner share it by changing the folder's mode alone.
  constexpr mode_t kMode = S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH;
  const char* const action = "it cannot be written to";
  const int file =
      checked(openat(descriptor_, temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kMode), action);
  const auto remover = c10::make_scope_exit([&] { unlinkat(descriptor_, temporary.c_str(), 0); });
  {
    const auto closer = c10::make_scope_exit([&] { close(file); });
    while (!bytes.empty()) {
      bytes.remove_prefix(checked(TEMP_FAILURE_RETRY(::write(file, bytes.data(), bytes.size())), action));
    }
  }
  checked(renameat(descriptor_, temporary.c_str(), descriptor_, name.c_str()), action);
}

bool TrustedFolder::remove(const std::string& name) const {
  const int result = unlinkat(descriptor_, name.c_str(), 0);
  return (result == 0 || errno != ENOENT) && checked(result, "a file in it cannot be removed") == 0;
}

}  // namespace tsfuser
