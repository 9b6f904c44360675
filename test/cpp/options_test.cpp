#include "kernel_cache/options.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <map>

#include "test/cpp/support/warnings.h"

namespace tsfuser {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class OptionsTest : public testing::Test {
 protected:
  const Options& read(const std::map<const char*, const char*>& variables) {
    for (const auto& [name, value] : variables) {
      setenv(name, value, /*replace=*/1);
    }
    reloadOptions();
    for (const auto& variable : variables) {
      unsetenv(variable.first);
    }
    return options();
  }

  RecordedWarnings warnings_;
};

TEST_F(OptionsTest, SpellingsOfABooleanAreTheSame) {
  for (const char* text : {"1", "true", "ON", "Yes"}) {
    EXPECT_EQ(parseBoolean(text), true) << text;
  }
  for (const char* text : {"0", "FALSE", "off", "no"}) {
    EXPECT_EQ(parseBoolean(text), false) << text;
  }
  EXPECT_EQ(parseBoolean("2"), std::nullopt);
}

TEST_F(OptionsTest, NvfuserListsAreRead) {
  const Options& result = read({{"TSFUSER_STRICT", "0"},
                                {"PYTORCH_NVFUSER_DISABLE", "fallback, FMA"},
                                {"PYTORCH_NVFUSER_DUMP", "fusion_ir,dump_eff_bandwidth"},
                                {"TSFUSER_DUMP", "launch_param"}});
  EXPECT_TRUE(result.strict);
  EXPECT_FALSE(result.fma);
  EXPECT_TRUE(result.dump_fusion_ir && result.dump_bandwidth && result.dump_launch_param);
  EXPECT_FALSE(result.dump_cuda_kernel);
  EXPECT_THAT(warnings_.messages(), ElementsAre());
}

TEST_F(OptionsTest, UnknownValuesWarnWithTheValidOnes) {
  const Options& result =
      read({{"TSFUSER_EMULATE", "maybe"}, {"TSFUSER_EMULATOR", "tiny,huge"}, {"TSFUSER_CACHE_MAX_MB", "1G"}});
  EXPECT_FALSE(result.emulate);
  EXPECT_TRUE(result.emulator.tiny);
  EXPECT_EQ(result.cache_max_bytes, Options().cache_max_bytes);
  EXPECT_THAT(warnings_.messages(),
              ElementsAre(AllOf(HasSubstr("maybe"), HasSubstr("true")), AllOf(HasSubstr("huge"), HasSubstr("reverse")),
                          AllOf(HasSubstr("1G"), HasSubstr("MiB"))));
}

TEST_F(OptionsTest, TheCacheFolderFollowsXdg) {
  EXPECT_EQ(read({{"TSFUSER_CACHE_DIR", "/a"}, {"XDG_CACHE_HOME", "/b"}}).cache_dir, "/a");
  EXPECT_EQ(read({{"XDG_CACHE_HOME", "/b"}, {"HOME", "/c"}}).cache_dir, "/b/tsfuser");
  EXPECT_EQ(read({{"XDG_CACHE_HOME", "relative"}, {"HOME", "/c"}}).cache_dir, "/c/.cache/tsfuser");
}

}  // namespace
}  // namespace tsfuser
