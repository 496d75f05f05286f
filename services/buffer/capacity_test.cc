#include "services/buffer/capacity.h"

#include <gtest/gtest.h>

#include "services/base/testing.h"

namespace headpond::services {
namespace {

// On a made-up /proc, whose machine has 1,024,000 bytes free.
class Capacity : public testing::Test {
 protected:
  std::vector<uint64_t> limits(const std::string& groups, const std::string& root, const std::string& kind) {
    scratch.write("proc/meminfo", "MemTotal: 4000 kB\nMemAvailable:    1000 kB\n");
    scratch.write("proc/self/cgroup", groups);
    scratch.write("proc/self/mountinfo",
                  "1 0 0:9 " + root + " " + scratch / "c\\040g" + " rw shared:1 - " + kind + "\n");
    std::vector<uint64_t> bytes;
    for (const Limit& limit : memory_limits(scratch / "proc")) bytes.push_back(limit.bytes);
    return bytes;
  }

  ScratchDirectory scratch;
};

TEST_F(Capacity, EveryVersion2GroupAboveUsCountsAndItsCacheIsRoom) {
  scratch.write("c g/job/memory.max", "9000\n");
  scratch.write("c g/job/memory.current", "5000\n");
  scratch.write("c g/job/memory.stat", "anon 1\nshmem 700\ninactive_file 300\nactive_file 20\n");
  scratch.write("c g/job/step/memory.max", "max\n");
  EXPECT_EQ(limits("0::/job/step\n", "/", "cgroup2 none rw"), (std::vector<uint64_t>{1'024'000, 4320}));
}

TEST_F(Capacity, Version1GroupIsFoundBelowAContainersRoot) {
  scratch.write("c g/memory.limit_in_bytes", "9223372036854771712\n");
  scratch.write("c g/job/memory.limit_in_bytes", "9000\n");
  scratch.write("c g/job/memory.usage_in_bytes", "5000\n");
  scratch.write("c g/job/memory.stat", "inactive_file 1\ntotal_inactive_file 300\n");
  EXPECT_EQ(limits("5:cpu:/other\n4:memory:/box/job\n0::/\n", "/box", "cgroup none rw,memory"),
            (std::vector<uint64_t>{1'024'000, 4300}));
}

TEST_F(Capacity, GroupOverItsLimitHasNoRoom) {
  scratch.write("c g/memory.max", "10\n");
  scratch.write("c g/memory.current", "11\n");
  EXPECT_EQ(limits("0::/\n", "/", "cgroup2 none rw").back(), 0U);
}

}  // namespace
}  // namespace headpond::services
