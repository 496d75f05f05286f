#include "services/replication/placement.h"

#include <gtest/gtest.h>

#include <map>
#include <set>

namespace headpond::services {
namespace {

using Names = std::vector<std::string>;

// A node's domain is the first letter of its name.
Placement in_racks(const Names& names) {
  std::vector<Placement::Node> nodes;
  for (const std::string& name : names) nodes.push_back({name, name.substr(0, 1)});
  return Placement(nodes);
}

TEST(Placement, ChainsCrossDomainsAndShareTheLoadEvenly) {
  const Names names = {"a1", "a2", "a3", "b1", "b2", "b3", "c1", "c2", "c3"};
  for (size_t length = 1; length <= 4; ++length) {
    std::map<std::string, size_t> held;
    for (const std::string& primary : names) {
      std::set<char> racks = {primary[0]};
      for (const std::string& member : in_racks(names).candidates(primary, length)) {
        racks.insert(member[0]);
        ++held[member];
      }
      EXPECT_EQ(racks.size(), std::min<size_t>(length + 1, 3));
    }
    for (const std::string& name : names) EXPECT_EQ(held[name], length) << name;
  }
}

TEST(Placement, ASmallDomainIsUsedBeforeThePrimarysOwn) {
  for (const char* primary : {"a1", "a2", "a3"})
    EXPECT_EQ(in_racks({"a3", "b1", "a1", "a2"}).candidates(primary, 1), Names{"b1"});
}

TEST(Placement, ASpareComesFromAnotherDomainIfThereIsOne) {
  const Placement placement = in_racks({"a1", "a2", "b1", "b2"});
  EXPECT_EQ(placement.next("a1", {}, [](const std::string& node) { return node != "b1"; }), "b2");
  EXPECT_EQ(placement.next("a1", {}, [](const std::string& node) { return node[0] != 'b'; }), "a2");
  EXPECT_EQ(placement.next("a1", {"a2", "b1", "b2"}, [](const std::string&) { return true; }), std::nullopt);
}

}  // namespace
}  // namespace headpond::services
