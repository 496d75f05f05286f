#include "services/site/site_file.h"

#include <gtest/gtest.h>

#include "services/base/testing.h"
#include "services/site/request.h"

namespace headpond::services {
namespace {

const std::string kPool = "[pools.fast]\npath = \"/local/fast\"\ncapacity = \"4G\"\n";

TEST(SiteFile, ReadsTheSameWithBomCrlfTabsCommentsAndCapitals) {
  const Site site = parse_site(
      "\xef\xbb\xbf# Ours\r\n\r\nRetention\t=\t\"2 hours\" # long\r\ndrain_deadline = '90s'\r\n"
      "[Pools.Fast]\r\n\tpath = \"/local/fast/\"\r\n\tcapacity = \"4 GiB\"\r\n\tdram = true\r\n",
      "site");
  EXPECT_EQ(site.retention_seconds, 7200);
  EXPECT_EQ(site.drain_seconds, 90);
  EXPECT_EQ(site.pool("").path, "/local/fast");
  EXPECT_EQ(encode_space(choose_space(site, "FAST", "4G")), "fast:4096:dram");
}

TEST(SiteFile, NamesTheWrongLine) {
  for (const auto& [text, start] : std::vector<std::pair<std::string, std::string>>{
           {"\nretention = 24\n" + kPool, "site, line 2: retention: 24 is not a time"},
           {"mount-root = \"mnt\"\n" + kPool, "site, line 1: mount-root: needs an absolute path"},
           {"default-pool = \"slow\"\n" + kPool, "site, line 1: default-pool: there is no [pools.slow]"},
           {kPool + "retention = \"1h\"\n", "site, line 4: retention: a pool has no such setting"},
           {kPool + "max-size = \"5G\"\n", "site, line 1: fast: its max-size is more than its capacity"},
           {kPool + "max-size = 5G\n", "site, line 4: "},
           {kPool + "[pools.slow]\npath = \"/local/fast\"\ncapacity = \"1G\"",
            "site, line 4: slow: has the same"},
           {"zookeeper = \"zk1\"\n" + kPool, "site, line 1: zookeeper: zk1 is not a list of servers"},
           {"transport = \"udp\"\n" + kPool, "site, line 1: transport: needs grpc"},
           {"metrics = \"eth0\"\n" + kPool, "site, line 1: metrics: eth0 is no place"},
           {"ports = \"9-99999\"\n" + kPool, "site, line 1: ports: needs a range"},
           {"default-lifetime = \"31d\"\n" + kPool,
            "site, line 1: default-lifetime: is more than max-lifetime"},
           {"[pools.pmem]\npath = \"/dev/dax0.0\"", "site, line 2: path: needs a directory"},
           {"", "site has no pool"}}) {
    EXPECT_EQ(failure_of([&, &text = text] { parse_site(text, "site"); }).substr(0, start.size()), start);
  }
}

TEST(Space, OnlyWhatTheSchedulerSawIsAccepted) {
  const Site site = parse_site(kPool + "dram = true\n", "site");
  EXPECT_EQ(decode_space(site, "fast:64:dram").bytes, 64 << 20);
  EXPECT_EQ(decode_space(site, "fast:64:dram:2:2").total_bytes(), 192 << 20);
  for (const char* text :
       {"fast:64:disk", "fast:8192:dram", "fast:0:dram", "fast:64.5:dram", "FAST:64:dram", "../fast:64:dram",
        "fast::64:dram", "fast:64:dram:2:0", "fast:2048:dram:2:2", ""}) {
    EXPECT_NE(failure_of([&] { decode_space(site, text); }), "") << text;
  }
}

TEST(JobRequest, AnyPathSurvivesTheTrip) {
  const JobRequest sent{.stage_in = {"a b\n'$(c)'\xff:d", "@list"}, .preload = false, .umask = 027};
  const JobRequest received = decode_request(encode_request(sent));
  EXPECT_EQ(received.stage_in, sent.stage_in);
  EXPECT_FALSE(received.preload);
  EXPECT_EQ(received.umask, 027);
}

}  // namespace
}  // namespace headpond::services
