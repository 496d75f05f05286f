#include "services/base/text.h"

#include <gtest/gtest.h>

namespace headpond::services {
namespace {

TEST(Text, SizesTakeBinaryAndDecimalUnitsInAnyCase) {
  for (const char* text : {"4G", "4g", "4GiB", " 4 gi\r", "4096M", "4294967296", "4294967296B"}) {
    EXPECT_EQ(parse_size(text), uint64_t{4} << 30) << text;
  }
  EXPECT_EQ(parse_size("1.5T"), uint64_t{3} << 39);
  EXPECT_EQ(parse_size("2GB"), 2'000'000'000U);
}

TEST(Text, WhatIsNoSizeIsRefused) {
  for (const char* text : {"", "G", "-1G", "1,5G", "1e9", "4GG", "4X", "0x10", "inf", "99999999P"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(Text, SizesArePrintedInTheLargestUnit) {
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(1536), "1.5 KiB");
  EXPECT_EQ(format_size(UINT64_MAX), "16 EiB");
}

TEST(Text, OnlyWordsThatNeedQuotesGetThem) {
  EXPECT_EQ(shell_quote("/a/b-1.c"), "/a/b-1.c");
  EXPECT_EQ(shell_quote(""), "''");
  EXPECT_EQ(shell_quote("it's $(x)"), R"('it'\''s $(x)')");
}

}  // namespace
}  // namespace headpond::services
