// What the command and the daemon tell each other of a buffer's group. See docs/nodes.md.
#pragma once

#include <cstdint>
#include <string>

#include "services/base/failure.h"

namespace headpond::services {

// The group's other members have a shared tree and this one has none, or the other way round.
class OtherTerms : public Failure {
 public:
  using Failure::Failure;
};

// In a buffer's Record.
struct GroupPlan {
  // One of these two, or neither for a buffer that is local to its node.
  std::string directory;  // The group's own, which its nodes share.
  std::string host_file;

  std::string node;
  std::string domain;
  std::string secret_file;
  std::string transport;  // As the user gave them.
  std::string listen;

  // A group in a directory is complete when its nodes' shares add up: ranks under a launcher, or else 1 each.
  uint32_t share = 1;
  uint32_t total = 0;

  // Nobody asked for it, so if it cannot be joined the buffer goes on with no Group.
  bool optional = false;
  // Is never one of the members, and takes any port. It can call them, and they can call it once it has.
  bool guest = false;

  // Members must agree on it. Not stored: the daemon takes it from its volume.
  bool is_shared = false;

  bool is_wanted() const { return !directory.empty() || !host_file.empty(); }
};

struct GroupStatus {
  std::string node;  // Empty if there is no group.
  std::string address;
  std::string transport;
  std::string rendezvous;
  uint32_t members = 0;    // 0 until they are known.
  bool is_formed = false;  // All of them have come.
  uint64_t refusals = 0;
};

}  // namespace headpond::services
