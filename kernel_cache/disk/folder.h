#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tsfuser {

// An open folder that only this user or root can write to. Every operation goes through the descriptor that was
// checked, so replacing the folder afterwards achieves nothing. Failures throw std::runtime_error with the cause.
class TrustedFolder {
 public:
  struct File {
    std::string name;
    int64_t bytes = 0;
    int64_t modified_ns = 0;  // since 1970
  };

  // Nullopt if nothing is at `path`.
  static std::optional<TrustedFolder> open(const std::string& path);
  // Makes the folder, private to the user, if it is missing.
  static TrustedFolder create(const std::string& path);

  TrustedFolder(TrustedFolder&& other) noexcept;
  TrustedFolder(const TrustedFolder&) = delete;
  TrustedFolder& operator=(const TrustedFolder&) = delete;
  TrustedFolder& operator=(TrustedFolder&&) = delete;
  ~TrustedFolder();

  bool writable() const;
  // The regular files.
  std::vector<File> list() const;
  // Nullopt unless `name` is a readable regular file of at most `max_bytes` that only this user or root can write to.
  // Marks the file as modified now, where that is allowed.
  std::optional<std::string> read(const std::string& name, int64_t max_bytes) const;
  // Writes a new file called `temporary`, and renames it to `name` when it is whole.
  void write(const std::string& name, const std::string& temporary, std::string_view bytes) const;
  // False if the file was gone already.
  bool remove(const std::string& name) const;

 private:
  explicit TrustedFolder(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
};

}  // namespace tsfuser
