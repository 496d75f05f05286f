// A slot is what root sets aside for one job's buffer on one node. Root writes its record, and reads nothing
// else. Every directory that root looks in is root's own, so the user can replace none of the entries.
//
//   POOL_PATH/job-812/        Lasts as long as the pool, also while it is kept, and on a disk across reboots.
//     record
//     request, pool, notes/   The user's. Other nodes' replicas are in notes/.
//     held                    The user's, if `pool` is a link to a grant. Emptied to give that up.
//   /run/headpond/812/        Lasts as long as the job.
//     record or refusal
//     launched                Names the buffer's cgroup.
//     hosts, secret           For a group. The secret is the user's.
//     verifier-N              The user's: a socket for commits of the job's Nth persistent buffer.
//     runtime/                The user's: the buffer's runtime directory.
//   MOUNT_ROOT/job-812/       The user's, with the mount points in it.
//   WARM_DIRECTORY/job-812/   The user's. Lasts as long as the pool.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "services/base/descriptor.h"
#include "services/site/site_file.h"

namespace headpond::services {

inline constexpr const char* kRunRoot = "/run/headpond";

// A persistent buffer that a job has.
struct Loan {
  std::string name;
  bool read_only = false;
  std::string pool_path;
  size_t number = 0;  // Among the job's, from 1.
};

struct Slot {
  std::string name;
  std::string directory;
  std::string mount_parent;
  std::string pool;
  uint64_t size_bytes = 0;  // 0 if the job has only to do with persistent buffers.
  uint64_t kept_until = 0;  // In seconds since 1970, or 0 while the job has it.

  uint64_t job = 0;
  uint64_t uid = 0;
  uint64_t gid = 0;
  std::string user;
  std::string node;
  uint64_t node_index = 0;
  uint64_t node_count = 0;
  uint64_t slurmd_pid = 0;  // Which would run the epilog.

  // The site's settings when the job began.
  std::string slurm_bin;
  uint64_t drain_bytes_per_second = 0;
  uint64_t drain_seconds = 0;
  uint64_t retention_seconds = 0;

  // For a job whose buffers form a group. An earlier release's record has none of these.
  uint64_t replicas = 0;
  uint64_t replica_bytes = 0;  // Set aside in the pool, on top of `size_bytes`.
  std::string warm_directory;
  std::string transport;
  std::string ports;
  std::string metrics;
  std::string zookeeper;
  std::string zookeeper_timeout;

  // Nor of these.
  std::string device;   // The pool's.
  std::string lent;     // What loans() reads.
  std::string created;  // The persistent buffers that the job has made, with a space after each.

  static Slot read(const std::string& directory);
  static Slot of_job(uint64_t job);  // Throws the prolog's refusal, if there was one.
  static std::vector<Slot> all(const Site& site);
  void write(const std::string& in_directory) const;
  void write_both() const;

  bool has_scratch() const { return size_bytes != 0; }
  std::vector<Loan> loans() const;
  Loan add_loan(const std::string& buffer, bool read_only, const std::string& path);
  std::string mount_of(const Loan& loan) const;

  std::string pool_path() const { return directory + "/pool"; }
  std::string held_path() const { return device.empty() ? pool_path() : directory + "/held"; }
  std::string request_path() const { return directory + "/request"; }
  std::string notes_path() const { return directory + "/notes"; }
  std::string runtime_path() const;
  std::string hosts_path() const;
  std::string secret_path() const;
  bool has_group() const;
  std::string mount_path() const { return mount_parent + "/buffer"; }

  // The user gives a kept pool up by emptying it.
  bool is_given_up() const;
  void give_up() const;
};

std::string run_directory(uint64_t job);

// Whether it is a directory that only root can change.
bool is_roots_directory(const std::string& path);
void ensure_roots_directory(const std::string& path);

// Whole or not at all.
void write_file(const std::string& path, std::string_view bytes, mode_t mode);

// Waits for the lock. Other users cannot open the file, and so cannot hold it.
Descriptor lock_file(const std::string& path);

uint64_t parse_number(const std::string& text);

}  // namespace headpond::services
