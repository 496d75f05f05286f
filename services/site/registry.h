// Which nodes hold which persistent buffers. Root on each node keeps a word about its own in the node's Extra
// field, which slurmctld saves and anybody can read. It only guides placement: the node's store decides.
//
//   headpond/1=NAME:POOL:MEBIBYTES:UID:GID:EXPIRY:STATE,NAME:...
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

namespace headpond::services {

struct Listing {
  std::string name;
  std::string pool;
  uint64_t bytes = 0;
  uid_t owner = 0;
  gid_t group = 0;
  int64_t expires = 0;
  std::string state;
};

struct Node {
  std::string name;
  bool is_up = true;  // It can be given a job, now or later.
  std::string partitions;
  std::string other_extra;  // What the site itself keeps there.
  std::vector<Listing> listings;

  const Listing* find(const std::string& buffer) const;
};

using Nodes = std::vector<Node>;

// From the output of `scontrol show node`.
Nodes parse_nodes(const std::string& text);

// One node, or all. Throws a Failure if Slurm cannot be asked.
Nodes read_nodes(const std::string& slurm_bin, const std::string& name = "");

// For root. Tells slurmctld only if it is news.
void publish(const std::string& slurm_bin, const std::string& node, const std::vector<Listing>& listings);

// As "n[1-3],gpu07".
std::string host_list(const std::vector<std::string>& names);

}  // namespace headpond::services
