// What the command and the daemon tell each other of the shared tree, and its paths. See docs/shared.md.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace headpond::services {

struct Record;

// Programs get it. The setting --shared has another variable, so that a job may start buffers of its own.
inline constexpr const char* kSharedVariable = "HEADPOND_SHARED";

// The counts are this daemon's, since it started.
struct SharingStatus {
  uint32_t seat = 0;  // 0 until the group has formed.
  uint64_t messages_sent = 0, messages_received = 0;
  uint64_t leases_granted = 0, leases_recalled = 0;
  uint64_t leases_lent = 0, copies = 0;  // Now.
  uint64_t publications = 0;
  uint64_t remote_bytes_read = 0, bytes_served = 0;
  std::string error;
};

std::string shared_path(const std::string& mount);

// These take a path from the buffer's root.
bool is_in_shared_tree(std::string_view path);
[[noreturn]] void lacks_shared_tree(std::string_view path, const char* flag = "--shared");

// Puts the tree's name in the place of a leading $HEADPOND_SHARED.
std::string with_shared_root(std::string_view path);

// Requires the record's group and persistent buffers. Throws if they cannot go with a shared tree.
void plan_sharing(Record& record);

}  // namespace headpond::services
