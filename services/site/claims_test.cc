#include "services/site/claims.h"

#include <gtest/gtest.h>

#include "services/base/testing.h"
#include "services/site/registry.h"

namespace headpond::services {
namespace {

TEST(Claims, OnlyWhatTheSchedulerSawAndTheSiteAllowsIsAccepted) {
  const Site site = parse_site("max-lifetime='1h'\n[pools.fast]\npath='/fast'\ncapacity='4G'", "site");
  const Claims claims = decode_claims(site, "c:a:fast:64:3600:7,w:a,r:b,e:c:60,d:d");
  ASSERT_EQ(claims.size(), 5);
  EXPECT_EQ(claims[0].bytes, 64 << 20);
  EXPECT_EQ(claims[0].group, 7);
  for (const char* text :
       {"c:a:fast:64:3601:-", "c:a:fast:8192:60:-", "c:a:FAST:64:60:-", "c:a:fast:64:60:4294967303",
        "e:a:3601", "w:../a", "w:a,r:a", "w:a-b,r:a.b", "w::a", "w:a,", "x:a", "w:a,d:a"}) {
    EXPECT_NE(failure_of([&] { decode_claims(site, text); }), "") << text;
  }
}

TEST(Registry, ReadsItsOwnWordAndKeepsTheSites) {
  const Nodes nodes = parse_nodes(
      "NodeName=n1 Arch=x86_64\n   State=MIXED+DRAIN ThreadsPerCore=1\n   Partitions=a,b \n"
      "   Extra=rack 4 headpond/1=x:fast:64:5:6:7:verified,bad:fast:many:5:6:7:verified old\n\n"
      "NodeName=n2\n   State=IDLE+POWERED_DOWN\n   Extra=headpond/2=x\n");
  ASSERT_EQ(nodes.size(), 2);
  EXPECT_FALSE(nodes[0].is_up);
  EXPECT_EQ(nodes[0].partitions, "a,b");
  EXPECT_EQ(nodes[0].other_extra, "rack 4 old");
  ASSERT_EQ(nodes[0].listings.size(), 1);
  EXPECT_EQ(nodes[0].find("x")->bytes, 64 << 20);
  EXPECT_TRUE(nodes[1].is_up);
  EXPECT_EQ(nodes[1].other_extra, "headpond/2=x");
}

TEST(Registry, HostListsKeepLeadingZeros) {
  EXPECT_EQ(host_list({"n8", "n9", "n10", "n12", "g08", "g09", "g10", "g011", "login", "r1n1", "r2n1"}),
            "n[8-10],n12,g[08-10],g011,login,r1n1,r2n1");
}

}  // namespace
}  // namespace headpond::services
