#include "kernel_cache/disk/stored_compilations.h"

#include <fmt/ranges.h>
#include <link.h>

#include <algorithm>
#include <cstring>

#include "fuser/archive/compilation_archive.h"
#include "kernel_cache/disk/disk_cache.h"

namespace tsfuser {
namespace {

// A Fusion with fewer expressions compiles in some milliseconds, which is not worth a file.
constexpr size_t kLeastExpressions = 512;

// The description of the build ID among the ELF notes in `notes`, as hexadecimal digits, or else nothing.
std::string findBuildId(std::string_view notes) {
  const auto padded = [](size_t bytes) { return (bytes + 3) / 4 * 4; };
  for (size_t next = 0; next + sizeof(ElfW(Nhdr)) <= notes.size();) {
    ElfW(Nhdr) note;
    std::memcpy(&note, notes.data() + next, sizeof(note));
    const size_t description = next + sizeof(note) + padded(note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID) {
      const std::string_view id = notes.substr(description, note.n_descsz);
      return fmt::format("{:02x}", fmt::join(std::vector<uint8_t>(id.begin(), id.end()), ""));
    }
    next = description + padded(note.n_descsz);
  }
  return "";
}

// The linker's checksum of the file that holds this code. It is empty if the file has none.
std::string readOwnBuildId() {
  const auto visit = [](dl_phdr_info* file, size_t /*size*/, void* found) {
    const std::vector<ElfW(Phdr)> segments(file->dlpi_phdr, file->dlpi_phdr + file->dlpi_phnum);
    const auto own = reinterpret_cast<ElfW(Addr)>(&findBuildId) - file->dlpi_addr;
    if (std::none_of(segments.begin(), segments.end(), [&](const auto& x) { return own - x.p_vaddr < x.p_memsz; })) {
      return 0;
    }
    for (const auto& segment : segments) {
      if (segment.p_type == PT_NOTE) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers
        const auto* notes = reinterpret_cast<const char*>(file->dlpi_addr + segment.p_vaddr);
        *static_cast<std::string*>(found) += findBuildId({notes, segment.p_memsz});
      }
    }
    return 1;
  };
  std::string id;
  dl_iterate_phdr(visit, &id);
  return id;
}

}  // namespace

Compilation compileOrRecall(Fusion& fusion, const CompileOptions& options) {
  // Never destroyed, as a build may still run while the process exits.
  static const auto* const build_id = new std::string(readOwnBuildId());
  if (fusion.exprCount() < kLeastExpressions || options.dump_ir || options.dump_kernel_graph || build_id->empty()) {
    return compileFusion(fusion, options);
  }
  const archive::CompilationArchive archive(fusion, options);
  const std::string key = fmt::format("compilation by {}\n{}", *build_id, archive.key());
  if (const std::optional<std::string> stored = diskCache().load(key)) {
    if (std::optional<Compilation> recalled = archive.read(*stored)) {
      return std::move(*recalled);
    }
  }
  Compilation compilation = compileFusion(fusion, options);
  diskCache().store(key, archive.write(compilation));
  return compilation;
}

}  // namespace tsfuser
