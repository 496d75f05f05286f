#include "services/site/claims.h"

#include <fmt/core.h>
#include <grp.h>

#include <algorithm>

#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/persistent/entry.h"
#include "services/persistent/terms.h"
#include "services/site/request.h"
#include "services/site/slot.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxClaims = 64;

[[noreturn]] void garbled() {
  throw Failure("the request for a persistent buffer is garbled\nSubmit the job again.", kExitUsage);
}

Claim decode_claim(const Site& site, const std::string& text) {
  const std::vector<std::string> parts = split(text, ":");
  if (parts.size() == 2 && (parts[0] == "w" || parts[0] == "r" || parts[0] == "d"))
    return {static_cast<ClaimKind>(parts[0][0]), parts[1]};
  if (parts.size() == 3 && parts[0] == "e")
    return {ClaimKind::kExtend, parts[1], choose_lifetime(site, parts[2] + "s")};
  if (parts.size() != 6 || parts[0] != "c") garbled();
  Claim claim = claim_to_create(site, parts[1], parts[2], parts[3] + "M", parts[4] + "s");
  if (parts[5] != "-") claim.group = parse_number(parts[5]);
  return claim;
}

}  // namespace

uint64_t choose_lifetime(const Site& site, const std::string& text) {
  if (text.empty()) return site.default_lifetime_seconds;
  const int64_t seconds = parse_lifetime(text);
  if (seconds != kNever && static_cast<uint64_t>(seconds) <= site.max_lifetime_seconds) return seconds;
  throw Failure(fmt::format("this site keeps a persistent buffer for {} at most\n"
                            "Ask for that, and before it ends run: headpond buffer extend",
                            format_duration(site.max_lifetime_seconds)),
                kExitUsage);
}

Claim claim_to_create(const Site& site, const std::string& name, const std::string& pool,
                      const std::string& size, const std::string& lifetime) {
  check_persistent_name(name);
  if (!parse_size(size))
    throw Failure(shell_quote(size) + " is not a size\nWrite it like 512M, 200GB or 1.5T.", kExitUsage);
  const Space space = choose_space(site, pool, size);
  return {ClaimKind::kCreate, name, choose_lifetime(site, lifetime), space.pool.name, space.bytes};
}

void check_claims(const Claims& claims) {
  if (claims.size() > kMaxClaims)
    throw Failure(fmt::format("a job can name {} persistent buffers at most", kMaxClaims), kExitUsage);
  std::vector<std::string> uses;
  for (const Claim& claim : claims) {
    check_persistent_name(claim.name);
    if (claim.is_use()) uses.push_back(claim.name);
    for (const Claim* other = claims.data(); other != &claim; ++other) {
      if (other->name != claim.name) continue;
      if (other->kind == claim.kind)
        throw Failure("the persistent buffer " + claim.name + " is named twice", kExitUsage);
      if (!other->needs_every_holder() && !claim.needs_every_holder()) continue;
      throw Failure(fmt::format("the persistent buffer {} would be destroyed before the job starts\n"
                                "Destroy it in a job of its own.",
                                claim.name),
                    kExitUsage);
    }
  }
  parse_uses(uses);
}

Claims decode_claims(const Site& site, const std::string& text) {
  Claims claims;
  for (const std::string& one : split(text, ",")) claims.push_back(decode_claim(site, one));
  check_claims(claims);
  if (encode_claims(claims) != text) garbled();  // Then it is not what slurmctld has scheduled.
  return claims;
}

std::string encode_claims(const Claims& claims) {
  std::string text;
  for (const Claim& claim : claims) {
    text += fmt::format("{}{}:{}", text.empty() ? "" : ",", static_cast<char>(claim.kind), claim.name);
    if (claim.kind == ClaimKind::kExtend) text += fmt::format(":{}", claim.lifetime_seconds);
    if (claim.kind != ClaimKind::kCreate) continue;
    text += fmt::format(":{}:{}:{}:{}", claim.pool, claim.bytes >> 20, claim.lifetime_seconds,
                        claim.group ? std::to_string(*claim.group) : "-");
  }
  return text;
}

std::vector<gid_t> groups_of(const std::string& user, gid_t primary) {
  std::vector<gid_t> groups;
  int count = 0;
  while (getgrouplist(user.c_str(), primary, groups.data(), &count) < 0) groups.resize(count);
  groups.resize(count);
  return groups;
}

void require_right(const Claim& claim, uid_t owner, gid_t group, uid_t user,
                   const std::vector<gid_t>& groups) {
  if (user == 0) return;
  if (claim.needs_every_holder()) {
    if (user == owner) return;
    throw Failure(fmt::format("the persistent buffer {} belongs to {}\nOnly its owner or root can {} it.",
                              claim.name, user_name(owner),
                              claim.kind == ClaimKind::kDestroy ? "destroy" : "extend"));
  }
  if (std::ranges::count(groups, group) != 0) return;
  throw Failure(
      fmt::format("the persistent buffer {} is for the group {}, and {} is not in it\n"
                  "To see your groups: id",
                  claim.name, group_name(group), user_name(user)));
}

std::optional<PersistentPath> as_persistent_path(const std::string& path) {
  const size_t slash = std::min(path.find('/'), path.size());
  std::string root = path.substr(0, slash);
  if (root.starts_with("${") && root.ends_with('}')) root = "$" + root.substr(2, root.size() - 3);
  for (const std::string_view start : {"$HEADPOND_PERSISTENT_", "$DW_PERSISTENT_STRIPED_"}) {
    if (!root.starts_with(start)) continue;
    const size_t rest = path.find_first_not_of('/', slash);
    return PersistentPath{variable_suffix(root.substr(start.size())),
                          rest == std::string::npos ? "." : path.substr(rest)};
  }
  return std::nullopt;
}

}  // namespace headpond::services
