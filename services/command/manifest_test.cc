#include "services/command/manifest.h"

#include <gtest/gtest.h>

#include "services/base/testing.h"

namespace headpond::services {
namespace {

Order parse(std::string_view text, Direction direction = Direction::kEither) {
  return parse_manifest(text, "list", direction, "/m", {{'j', "8 1:2"}});
}

TEST(Manifest, ReadsTheSameHoweverItWasTypedAndWhateverItWasWrittenFor) {
  for (const char* text : {
           "\"/absent/a b\" /m/in\n/m/out /absent/c#d\n",
           "\xef\xbb\xbf# a note\r\n\r\n\t\"/absent/a b\"\t\t$DW_JOB_PRIVATE/in  # "
           "why\r\n$DW_JOB_STRIPED//out /absent/c#d",
           "\"/absent/a b\" \"/unifyfs/in\"\r\"${HEADPOND_DIR}\"/out /absent/c#d\r",
       }) {
    const Order order = parse(text);
    EXPECT_EQ(order.stage_in, (std::vector<Route>{{"/absent/a b", "in"}})) << text;
    EXPECT_EQ(order.stage_out, (std::vector<Route>{{"out", "/absent/c#d"}})) << text;
  }
}

TEST(Manifest, StripedMeansTheSharedTreeOnlyWhereThereIsOne) {
  const char* text = "$DW_JOB_STRIPED/a /absent\n${HEADPOND_SHARED} /absent\n/m/.headpond-shared/b /absent";
  for (const bool is_shared : {false, true}) {
    EXPECT_EQ(parse_manifest(text, "list", Direction::kEither, "/m", {}, is_shared).stage_out,
              (std::vector<Route>{{is_shared ? ".headpond-shared/a" : "a", "/absent"},
                                  {".headpond-shared", "/absent"},
                                  {".headpond-shared/b", "/absent"}}));
  }
}

TEST(Manifest, PathsStayPaths) {
  EXPECT_EQ(parse(R"x("a\"$(b)\\" /absent/%j%%j%x/)x", Direction::kOut).stage_out,
            (std::vector<Route>{{"a\"$(b)\\", "/absent/8 1:2%j%x", true}}));
}

TEST(Manifest, WrongLineIsNamedByItsNumber) {
  using namespace std::string_literals;
  for (const std::string& line : {"/a"s, "/a b c"s, "\"/a b"s, "/a /b"s, "/m/a /m/b"s, "/m/a /b"s, "/a ../b"s,
                                  "/a \"\""s, "/a $DW_PERSISTENT_STRIPED_x/b"s, "$SCRATCH/a b"s, "/a\0 b"s}) {
    const std::string message = failure_of([&] { parse("/a b\r\n\n" + line, Direction::kIn); });
    EXPECT_TRUE(message.starts_with("list, line 3: ")) << line << " gave " << message;
  }
  EXPECT_NE(failure_of([] { parse("/a b"); }), "");
}

}  // namespace
}  // namespace headpond::services
