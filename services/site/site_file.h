// The site file: what an administrator offers to jobs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace headpond::services {

inline constexpr const char* kSitePath = "/etc/headpond/site.toml";

struct SitePool {
  std::string name;
  std::string path;    // A directory of root's, with a slot in it for each buffer.
  std::string device;  // If set, the buffers' pools are grants of this DAX device.
  bool dram = false;
  uint64_t capacity_bytes = 0;
  uint64_t max_bytes = 0;
  uint64_t default_bytes = 0;  // 0 if a job has to name its size.
};

struct Site {
  std::string mount_root = "/mnt/headpond";
  std::string slurm_bin = "/usr/bin";
  std::string default_pool;             // Empty if a job has to name one.
  uint64_t drain_bytes_per_second = 0;  // 0 for no limit.
  uint64_t drain_seconds = 300;
  uint64_t retention_seconds = 86400;
  std::vector<SitePool> pools;
  std::string metrics;  // As --metrics. Empty for none.

  // For persistent buffers.
  std::string verifier_account = "headpond";
  uint64_t default_lifetime_seconds = 7 * 86400UL;
  uint64_t max_lifetime_seconds = 30 * 86400UL;

  // For jobs whose buffers form a group. Each is empty if it is not set.
  std::string transport;
  std::string ports;
  std::string zookeeper;
  std::string zookeeper_timeout;  // In seconds.
  std::string warm_directory;     // Root's, with a directory in it for each job.

  // In any letter case. The empty name is the default pool's. Throws a Failure that lists the pools.
  const SitePool& pool(const std::string& name) const;
};

// Both throw a Failure that names the wrong line.
Site parse_site(const std::string& text, const std::string& path);
Site load_site(const std::string& path = kSitePath);

std::string format_duration(uint64_t seconds);

}  // namespace headpond::services
