#include "kernel_cache/disk/disk_cache.h"

#include <ftw.h>
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>

#include "kernel_cache/disk/entry_format.h"
#include "test/cpp/support/warnings.h"

namespace tsfuser {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int64_t kRoomy = 1 << 30;
constexpr uid_t kNobody = 65534;

class DiskCacheTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::temp_directory_path() / "tsfuser-test-XXXXXX";
    root_ = mkdtemp(pattern.data());
    folder_ = root_ / "new parent" / "caché";
  }
  // Not fs::remove_all: libtorch.so exports one of its own, which crashes.
  void TearDown() override {
    const auto erase = [](const char* file, const struct stat*, int, FTW*) { return std::remove(file); };
    nftw(root_.c_str(), erase, 4, FTW_DEPTH | FTW_PHYS);
  }

  std::vector<fs::path> files() const { return {fs::directory_iterator(folder_), fs::directory_iterator()}; }

  static void write(const fs::path& file, const std::string& bytes) { std::ofstream(file, std::ios::binary) << bytes; }
  static void age(const fs::path& file, int hours) {
    fs::last_write_time(file, fs::file_time_type::clock::now() - std::chrono::hours(hours));
  }

  // Starts `work` in another process, whose status is 0 if it gives true.
  static pid_t spawn(const std::function<bool()>& work) {
    const pid_t child = fork();
    if (child == 0) {
      _exit(work() ? 0 : 1);
    }
    return child;
  }
  static int statusOf(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    return status;
  }
  static void limitFileSize(rlim_t bytes) {
    const rlimit size{bytes, bytes};
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_FSIZE, &size);
    setrlimit(RLIMIT_CORE, &no_core);
  }

  fs::path root_;
  fs::path folder_;
  RecordedWarnings warnings_;
};

TEST_F(DiskCacheTest, AnotherCacheReadsWhatWasStoredInAPrivateFolder) {
  const std::string binary("a\0b", 3);
  DiskCache writer(folder_, kRoomy);
  EXPECT_EQ(writer.load("key"), std::nullopt);
  EXPECT_TRUE(writer.info().writable);
  EXPECT_FALSE(fs::exists(folder_));
  writer.store("key", binary);

  DiskCache reader(folder_, kRoomy);
  EXPECT_EQ(reader.load("key"), binary);
  EXPECT_EQ(reader.load("other key"), std::nullopt);
  EXPECT_EQ(fs::status(folder_).permissions(), fs::perms::owner_all);
  EXPECT_EQ(reader.info().kernels, 1);
  EXPECT_EQ(reader.info().bytes, fs::file_size(files().at(0)));
  EXPECT_THAT(warnings_.messages(), IsEmpty());
}

TEST_F(DiskCacheTest, ALimitOfZeroTurnsItOff) {
  DiskCache(folder_, kRoomy).store("old", "binary");
  DiskCache off(folder_, 0);
  off.store("new", "binary");
  EXPECT_EQ(off.load("old"), std::nullopt);
  EXPECT_EQ(files().size(), 1);
}

TEST_F(DiskCacheTest, ADamagedFileIsAMissAndIsReplaced) {
  DiskCache cache(folder_, kRoomy);
  const std::string good = encodeEntry("key", "binary");
  std::string other_version = good;
  ++other_version[good.find('\n') - 1];
  for (const std::string& bad :
       {std::string(), good.substr(0, good.size() - 1), good + "x", other_version, encodeEntry("yek", "binary")}) {
    cache.store("key", "binary");
    EXPECT_EQ(cache.load("key"), "binary");
    write(files().at(0), bad);
    EXPECT_EQ(cache.load("key"), std::nullopt);
  }
  EXPECT_THAT(warnings_.messages(), IsEmpty());
}

TEST_F(DiskCacheTest, OnlyPlainFilesThatOthersCannotWriteAreRead) {
  DiskCache cache(folder_, kRoomy);
  cache.store("key", "binary");
  const fs::path file = files().at(0);
  fs::permissions(file, fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(cache.load("key"), std::nullopt);

  cache.store("key", "binary");
  fs::rename(file, root_ / "elsewhere");
  fs::create_symlink(root_ / "elsewhere", file);
  EXPECT_EQ(cache.load("key"), std::nullopt);

  fs::remove(file);
  ASSERT_EQ(mkfifo(file.c_str(), S_IRWXU), 0);
  EXPECT_EQ(cache.load("key"), std::nullopt);
}

TEST_F(DiskCacheTest, AFolderThatOthersCanWriteToIsNotTrusted) {
  DiskCache cache(folder_, kRoomy);
  cache.store("key", "binary");
  fs::permissions(folder_, fs::perms::group_write, fs::perm_options::add);
  EXPECT_EQ(cache.load("key"), std::nullopt);
  cache.store("new", "binary");
  EXPECT_EQ(files().size(), 1);
  EXPECT_THAT(cache.info().problem, HasSubstr("chmod go-w"));
  EXPECT_THAT(warnings_.messages(), ElementsAre(AllOf(HasSubstr(folder_.string()), HasSubstr("other users"))));
}

TEST_F(DiskCacheTest, AnotherUsersFolderIsNotTrusted) {
  DiskCache cache(folder_, kRoomy);
  cache.store("key", "binary");
  if (chown(folder_.c_str(), kNobody, kNobody) != 0) {
    GTEST_SKIP() << "only root can give a folder away";
  }
  EXPECT_EQ(cache.load("key"), std::nullopt);
  EXPECT_THAT(warnings_.messages(), ElementsAre(HasSubstr("another user")));
}

TEST_F(DiskCacheTest, AnUnusableFolderWarnsOnce) {
  write(root_ / "file", "");
  for (const std::string& path : {(root_ / "file" / "cache").string(), std::string()}) {
    const RecordedWarnings warnings;
    DiskCache cache(path, kRoomy);
    for (const char* key : {"first", "second"}) {
      cache.store(key, "binary");
      EXPECT_EQ(cache.load(key), std::nullopt);
    }
    EXPECT_THAT(cache.info().problem, testing::Not(IsEmpty()));
    EXPECT_THAT(warnings.messages(), ElementsAre(HasSubstr("TSFUSER_CACHE_DIR")));
  }
}

TEST_F(DiskCacheTest, AReadOnlyFolderThatWasWarmedIsUsed) {
  DiskCache cache(folder_, kRoomy);
  cache.store("key", "binary");
  for (const fs::path& path : {root_, folder_.parent_path(), folder_, files().at(0)}) {
    chmod(path.c_str(), 0555);
  }
  const pid_t reader = spawn([&] {
    // Root can write anywhere. As another user it is also the owner of an image that somebody else runs.
    if (geteuid() == 0 && setuid(kNobody) != 0) {
      return false;
    }
    const bool quiet_hit = cache.load("key") == "binary" && warnings_.messages().empty();
    cache.store("new", "binary");
    cache.store("newer", "binary");
    return quiet_hit && warnings_.messages().size() == 1 && cache.load("key") == "binary" && !cache.info().writable;
  });
  EXPECT_EQ(statusOf(reader), 0);
  for (const fs::path& path : {root_, folder_.parent_path(), folder_}) {
    chmod(path.c_str(), 0700);
  }
}

TEST_F(DiskCacheTest, AFullDiskWarnsOnceAndLeavesNothing) {
  DiskCache cache(folder_, kRoomy);
  const pid_t writer = spawn([&] {
    signal(SIGXFSZ, SIG_IGN);
    limitFileSize(100);
    cache.store("first", std::string(1000, 'x'));
    cache.store("second", std::string(1000, 'x'));
    return warnings_.messages().size() == 1;
  });
  EXPECT_EQ(statusOf(writer), 0);
  EXPECT_THAT(files(), IsEmpty());
}

TEST_F(DiskCacheTest, AProcessKilledWhileWritingLeavesNothingThatLoads) {
  DiskCache cache(folder_, kRoomy);
  const pid_t writer = spawn([&] {
    limitFileSize(100);  // the write that passes this kills the process
    cache.store("key", std::string(1000, 'x'));
    return true;
  });
  ASSERT_TRUE(WIFSIGNALED(statusOf(writer)));
  EXPECT_EQ(cache.load("key"), std::nullopt);
  EXPECT_EQ(cache.info().kernels, 0);

  const fs::path remains = files().at(0);
  age(remains, 2);
  cache.store("key", "binary");
  EXPECT_FALSE(fs::exists(remains));
}

TEST_F(DiskCacheTest, TheLeastRecentlyUsedKernelsGoWhenItIsFull) {
  constexpr int64_t kLimit = 50'000;
  const std::string binary(1000, 'x');
  DiskCache cache(folder_, kLimit);
  cache.store("unused", binary);
  cache.store("used", binary);
  for (int k = 0; k < 200; ++k) {
    for (const fs::path& file : files()) {
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::seconds(1));
    }
    ASSERT_EQ(cache.load("used"), binary);
    cache.store(std::to_string(k), binary);
    ASSERT_LE(cache.info().bytes, kLimit);
  }
  EXPECT_GT(cache.info().bytes, kLimit * 3 / 4);
  EXPECT_EQ(cache.load("unused"), std::nullopt);
  EXPECT_EQ(cache.load("199"), binary);
}

TEST_F(DiskCacheTest, ClearingAndEvictingTouchOnlyItsOwnFiles) {
  DiskCache cache(folder_, 2000);
  cache.store("key", "binary");
  const std::vector<fs::path> foreign{folder_ / "notes.txt", folder_ / "mine.tsfuser-kernel",
                                      folder_ / "0123456789abcdef"};
  for (const fs::path& file : foreign) {
    write(file, std::string(5000, 'x'));
    age(file, 100);
  }
  for (const char* key : {"a", "b", "c"}) {
    cache.store(key, std::string(1000, 'x'));
  }
  const int64_t kernels = cache.info().kernels;
  EXPECT_GT(kernels, 0);
  EXPECT_EQ(cache.clear(), kernels);
  EXPECT_THAT(files(), testing::UnorderedElementsAreArray(foreign));
  EXPECT_EQ(DiskCache(root_ / "missing", kRoomy).clear(), 0);
}

TEST_F(DiskCacheTest, EightProcessesWriteEvictAndClearOneFolder) {
  std::vector<pid_t> children(8);
  for (size_t rank = 0; rank < children.size(); ++rank) {
    children[rank] = spawn([&] {
      DiskCache cache(folder_, 100'000);
      std::mt19937 random(rank);
      for (int step = 0; step < 300; ++step) {
        const std::string key(1, static_cast<char>('a' + random() % 20));
        const std::string binary(10'000, key[0]);
        if (const std::optional<std::string> stored = cache.load(key); stored && *stored != binary) {
          return false;
        }
        cache.store(key, binary);
        if (step % 100 == 50) {
          cache.clear();
        }
      }
      return warnings_.messages().empty();
    });
  }
  for (const pid_t child : children) {
    EXPECT_EQ(statusOf(child), 0);
  }
}

TEST(EntryFormatTest, EveryFlippedBitAndEveryCutIsRefused) {
  const std::string key = "the source";
  const std::string good = encodeEntry(key, std::string(100, '\0') + "machine code");
  for (size_t position = 0; position < good.size(); ++position) {
    EXPECT_EQ(decodeEntry(key, good.substr(0, position)), std::nullopt) << position;
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped = good;
      flipped[position] = static_cast<char>(flipped[position] ^ (1 << bit));
      EXPECT_EQ(decodeEntry(key, flipped), std::nullopt) << position << ' ' << bit;
    }
  }
}

TEST(EntryFormatTest, FuzzedFilesGiveTheBinaryOrNothing) {
  std::mt19937 random(0);
  const auto noise = [&](size_t longest) {
    std::string text(random() % (longest + 1), '\0');
    std::generate(text.begin(), text.end(), [&] { return static_cast<char>(random()); });
    return text;
  };
  for (int round = 0; round < 50'000; ++round) {
    const std::string key = noise(20);
    const std::string binary = noise(60);
    const std::string good = encodeEntry(key, binary);
    std::string bytes = good;
    for (size_t edits = random() % 4; edits > 0; --edits) {
      const std::string text = random() % 2 == 0 ? noise(8) : good.substr(random() % good.size(), random() % 20);
      const size_t position = random() % (bytes.size() + 1);
      bytes.replace(position, random() % 2 == 0 ? text.size() : random() % 30, text);
    }
    ASSERT_EQ(decodeEntry(key, bytes), bytes == good ? std::optional(binary) : std::nullopt) << round;
  }
}

}  // namespace
}  // namespace tsfuser
