#include "services/command/settings.h"

#include <gtest/gtest.h>

#include "services/base/testing.h"
#include "services/buffer/routes.h"

namespace headpond::services {
namespace {

Settings from_file(const std::string& text) { return interpret(settings_from_toml(text, "file")); }

TEST(Settings, FileReadsTheSameHoweverItWasTyped) {
  for (const char* text : {
           "size = \"1G\"\nno-fuse = true\nstage-in = [\"In:True\"]\n",
           "\xef\xbb\xbfsize = \"1G\"\r\n\r\n# a note\r\nno-fuse = true\r\nstage-in = 'In:True'",
           "\tSIZE\t=\t\"1g\"\nNo_Fuse = TRUE  # it's so\nSTAGE_IN = [\n  \"In:True\",\n]\n",
           "size = 1073741824\nno-fuse = \"Yes\"\nstage-in = \"In:True\"\nprefault = False\r\n",
       }) {
    const Settings settings = from_file(text);
    EXPECT_EQ(settings.size_bytes, uint64_t{1} << 30) << text;
    EXPECT_TRUE(settings.no_fuse && !settings.prefault) << text;
    EXPECT_EQ(settings.stage_in, std::vector<std::string>{"In:True"}) << text;
  }
}

TEST(Settings, WrongLineIsNamedByItsNumber) {
  for (const char* line : {"size = 4G", "size = 1.5", "size = []", "sise = 1", "[section]",
                           "pool = \"a\\u0000\"", "prefault = 2", "no_fuse = false"}) {
    const std::string message = failure_of([&] { from_file(std::string("no-fuse = true\n") + line); });
    EXPECT_TRUE(message.starts_with("file, line 2: ")) << line << " gave " << message;
  }
}

TEST(Routes, PathsOnTheBuffersSideBecomeRelativeToItsRoot) {
  EXPECT_EQ(parse_stage_in("/absent/in/", "/m"), (Route{"/absent/in", "in"}));
  EXPECT_EQ(parse_stage_in("/absent/a\\:b\\c:./x/../y/", "/m"), (Route{"/absent/a:b\\c", "y"}));
  EXPECT_EQ(parse_stage_out("/m/ckpt:/absent", "/m"), (Route{"ckpt", "/absent"}));
  EXPECT_EQ(parse_stage_out("/m:/absent", "/m"), (Route{".", "/absent"}));
  EXPECT_EQ(parse_stage_out("$HEADPOND_SHARED/a:/absent", "/m"), (Route{".headpond-shared/a", "/absent"}));
  EXPECT_EQ(parse_stage_out("$HEADPOND_SHAREDa:/absent", "/m"), (Route{"$HEADPOND_SHAREDa", "/absent"}));
  EXPECT_FALSE(saved_by({.stage_out = {{".", "/absent"}}}, {})({".headpond-shared/a", "/absent"}));
}

TEST(Routes, MalformedAndMisplacedPathsAreRefused) {
  for (const char* text : {"", "a", "a:", ":/b", "a:b:c", "a/../..:/b", "/mm/a:/b", "a:/m/b"}) {
    EXPECT_NE(failure_of([&] { parse_stage_out(text, "/m"); }), "") << text;
  }
}

}  // namespace
}  // namespace headpond::services
