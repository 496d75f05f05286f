// The record of a persistent buffer in its store. docs/persistent.md gives the format.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace headpond::services {

inline constexpr uint32_t kEntryVersion = 1;
inline constexpr int64_t kNever = 0;

// A job, or a running buffer, that has been given the pool. Times are seconds since 1970.
struct Occupant {
  std::string id;           // Never used twice. Only the store's Custodian knows what it means.
  std::string description;  // For messages, as "job 812".
  uid_t uid = 0;
  std::vector<gid_t> groups;  // The primary one too.
  int64_t since = 0;
};

// A pool that failed verification, and was saved for its writer.
struct Damage {
  std::string file;  // In the buffer's directory. The verifier's findings are beside it, with ".txt" added.
  std::string tenant;
  uid_t uid = 0;
  int64_t found = 0;
};

// Each is stored before the work that it stands for begins, so whoever finds it can do that work again.
enum class EntryState : uint8_t {
  kVerified,     // The only state in which anybody is given the pool.
  kUnverified,   // `writer` has, or has had, the pool.
  kDamaged,      // It has failed, and is not saved yet.
  kRollingBack,  // It is saved.
};

struct Entry {
  std::string name;
  uid_t owner = 0;
  gid_t group = 0;
  uint64_t size_bytes = 0;
  int64_t created = 0;
  int64_t expires = kNever;
  EntryState state = EntryState::kVerified;
  int64_t verified = 0;  // When the checkpoint last moved.
  std::optional<Occupant> writer;
  std::vector<Occupant> readers;
  std::vector<Damage> damage;
};

std::string encode_entry(const Entry& entry);
// Throws a Failure that names `path`, also for a newer version.
Entry decode_entry(const std::string& text, const std::string& path);

const char* name_of(EntryState state);

// What --json prints for a buffer whose files are in `directory`.
std::string entry_as_json(const Entry& entry, const std::string& directory);

}  // namespace headpond::services
