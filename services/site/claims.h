// What a job wants of persistent buffers, and its way to slurmctld and root in one of SPANK's job variables.
#pragma once

#include <sys/types.h>

#include <optional>

#include "services/site/site_file.h"

namespace headpond::services {

// Claims with commas between them: "w:NAME", "r:NAME", "d:NAME", "e:NAME:SECONDS", or
// "c:NAME:POOL:MEBIBYTES:SECONDS:GID", where a GID of "-" is the job's.
inline constexpr const char* kClaimsVariable = "HEADPOND_CLAIMS";

enum class ClaimKind : char { kWrite = 'w', kRead = 'r', kCreate = 'c', kExtend = 'e', kDestroy = 'd' };

struct Claim {
  ClaimKind kind;
  std::string name;
  uint64_t lifetime_seconds = 0;  // To create or extend.

  // To create.
  std::string pool;
  uint64_t bytes = 0;
  std::optional<gid_t> group;

  bool is_use() const { return kind == ClaimKind::kWrite || kind == ClaimKind::kRead; }
  bool needs_every_holder() const { return kind == ClaimKind::kExtend || kind == ClaimKind::kDestroy; }
};

using Claims = std::vector<Claim>;

// All of these throw a Failure for what the site does not allow. An empty text is the site's default.
uint64_t choose_lifetime(const Site& site, const std::string& text);
Claim claim_to_create(const Site& site, const std::string& name, const std::string& pool,
                      const std::string& size, const std::string& lifetime = "");
void check_claims(const Claims& claims);  // For those that one job cannot have together.
Claims decode_claims(const Site& site, const std::string& text);
std::string encode_claims(const Claims& claims);

// The account's groups, with `primary`.
std::vector<gid_t> groups_of(const std::string& user, gid_t primary);

// Throws unless that user may do it to a buffer with this owner and group. Root may do all.
void require_right(const Claim& claim, uid_t owner, gid_t group, uid_t user,
                   const std::vector<gid_t>& groups);

// "$DW_PERSISTENT_STRIPED_data/in" and "${HEADPOND_PERSISTENT_data}/in" are `in` in the buffer `data`.
struct PersistentPath {
  std::string suffix;  // The name, as in a variable's.
  std::string path;
};
std::optional<PersistentPath> as_persistent_path(const std::string& path);

}  // namespace headpond::services
