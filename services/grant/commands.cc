#include "services/grant/commands.h"

#include <fmt/core.h>
#include <grp.h>
#include <pwd.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/grant/grant.h"

namespace headpond::services {
namespace {

using Json = nlohmann::ordered_json;

uint32_t parse_id(const std::string& text, const char* kind) {
  uint32_t id = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), id);
  if (error != std::errc() || end != text.data() + text.size() || id == UINT32_MAX)
    throw Failure(fmt::format("there is no {} {}", kind, shell_quote(text)), kExitUsage);
  return id;
}

Grantee parse_grantee(const GrantArguments& arguments) {
  Grantee grantee{.writable = !arguments.read_only && !arguments.user.empty()};
  if (!arguments.user.empty()) {
    const passwd* known = getpwnam(arguments.user.c_str());
    grantee.user = known != nullptr ? known->pw_uid : parse_id(arguments.user, "user");
  }
  if (!arguments.group.empty()) {
    const group* known = getgrnam(arguments.group.c_str());
    grantee.group = known != nullptr ? known->gr_gid : parse_id(arguments.group, "group");
  }
  return grantee;
}

bool is_somebody(const Grantee& grantee) { return grantee.user || grantee.group; }

Grantee require_grantee(const GrantArguments& arguments) {
  const Grantee grantee = parse_grantee(arguments);
  if (!is_somebody(grantee)) throw Failure("say whom the grant is for, with --user or --group", kExitUsage);
  return grantee;
}

const char* access_of(const Grantee& grantee) {
  return grantee.writable ? "write" : is_somebody(grantee) ? "read" : "none";
}

Json json_of(const Grant& grant) {
  const Grantee& grantee = grant.grantee;
  return {{"name", grant.name},
          {"path", grant_path(grant.name)},
          {"device", grant.device},
          {"size_bytes", grant.bytes},
          {"extents", grant.extents},
          {"persistent", grant.persistent},
          {"access", access_of(grantee)},
          {"uid", grantee.user ? Json(*grantee.user) : Json()},
          {"gid", grantee.group ? Json(*grantee.group) : Json()},
          {"lease_seconds", grant.lease_seconds != 0 ? Json(grant.lease_seconds) : Json()},
          {"opens", grant.opens}};
}

Json json_of(const DeviceSpace& space) {
  return {{"device", space.device},
          {"size_bytes", space.bytes},
          {"free_bytes", space.free_bytes},
          {"wiping_bytes", space.wiping_bytes},
          {"pinned_bytes", space.pinned_bytes}};
}

std::string text_of(const Grant& grant) {
  const Grantee& grantee = grant.grantee;
  std::string text = grant.name + ": " + format_size(grant.bytes);
  if (grantee.user) text += fmt::format(", user {} {}", *grantee.user, grantee.writable ? "writes" : "reads");
  if (grantee.group) text += fmt::format(", group {} reads", *grantee.group);
  if (!is_somebody(grantee)) text += ", for nobody";
  if (grant.persistent) text += ", persistent";
  if (grant.lease_seconds != 0) text += fmt::format(", {} s of its lease left", grant.lease_seconds);
  return grant.opens != 0 ? text + ", in use" : text;
}

}  // namespace

void run_grant_make(const GrantArguments& arguments) {
  const std::optional<uint64_t> bytes = parse_size(arguments.size);
  if (!bytes) throw Failure(shell_quote(arguments.size) + " is not a size, as 100G is", kExitUsage);
  const bool for_somebody = arguments.lease_seconds != 0 || arguments.read_only;
  const Grantee grantee = for_somebody ? require_grantee(arguments) : parse_grantee(arguments);
  make_grant(arguments.device, arguments.name, *bytes, arguments.persistent);
  try {
    if (is_somebody(grantee)) give_grant(arguments.name, grantee, arguments.lease_seconds);
  } catch (const Failure&) {
    release_grant(arguments.name);
    throw;
  }
  fmt::print("{}\n", grant_path(arguments.name));
}

void run_grant_give(const GrantArguments& arguments) {
  give_grant(arguments.name, require_grantee(arguments), arguments.lease_seconds);
}

void run_grant_release(const GrantArguments& arguments) {
  if (!release_grant(arguments.name))
    throw Failure("there is no grant " + arguments.name + "\nSee: headpond grant list");
}

void run_grant_list(const GrantArguments& arguments) {
  const std::vector<DeviceSpace> devices = list_devices();
  const std::vector<Grant> grants = list_grants();
  if (arguments.json) {
    Json report = {{"loaded", controller_is_loaded()}, {"devices", Json::array()}, {"grants", Json::array()}};
    for (const DeviceSpace& space : devices) report["devices"].push_back(json_of(space));
    for (const Grant& grant : grants) report["grants"].push_back(json_of(grant));
    return fmt::print("{}\n", report.dump(2));
  }
  if (devices.empty())
    fmt::print("{}\n",
               controller_is_loaded() ? "No device is attached." : "The kernel module is not loaded.");
  for (const DeviceSpace& space : devices) {
    fmt::print("{}: {}, {} free, {} to be wiped{}\n", space.device, format_size(space.bytes),
               format_size(space.free_bytes), format_size(space.wiping_bytes),
               space.pinned_bytes != 0 ? " (" + format_size(space.pinned_bytes) + " pinned)" : "");
    for (const Grant& grant : grants) {
      if (grant.device == space.device) fmt::print("  {}\n", text_of(grant));
    }
  }
}

}  // namespace headpond::services
