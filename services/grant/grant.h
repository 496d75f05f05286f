// Root's side of the controller: the kernel module that lets many jobs share one DAX device.
//
// A grant is a named share of a device. Its node, grant_path(name), is a pool like any other. The module
// keeps each call atomic, so callers need no lock. All functions that change something throw a Failure.
// Without the module a device has one grant at a time, and no leases: see whole_device.h.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace headpond::services {

// Who may map a grant. The default is nobody.
struct Grantee {
  std::optional<uid_t> user;
  std::optional<gid_t> group;  // Its members only read.
  bool writable = false;       // For the user.

  static Grantee writer(uid_t user) { return {user, std::nullopt, true}; }
  static Grantee readers(std::optional<uid_t> user, std::optional<gid_t> group) {
    return {user, group, false};
  }
};

struct Grant {
  std::string name;
  std::string device;
  uint64_t bytes = 0;
  uint64_t extents = 0;
  bool persistent = false;
  Grantee grantee;             // Nobody once a lease has run out.
  uint64_t lease_seconds = 0;  // What is left of it, or 0 if there is none.
  uint64_t opens = 0;          // Descriptions, open or mapped, that have not been revoked.
};

struct DeviceSpace {
  std::string device;
  uint64_t bytes = 0;         // All that can be granted.
  uint64_t free_bytes = 0;    // Wiped.
  uint64_t wiping_bytes = 0;  // Released, and not yet wiped.
  uint64_t pinned_bytes = 0;  // The part of that which waits for a former holder's I/O to end.
};

// These three need no privilege.
bool controller_is_loaded();
bool is_dax_device(const std::string& path);  // As /dev/dax0.0.
std::string grant_path(const std::string& name);

// Puts a device under the controller, which brings back its persistent grants. Does nothing if it is there
// already. A device that is neither blank nor the controller's is refused, unless `erase` is set.
DeviceSpace attach_device(const std::string& device, bool erase = false);
void detach_device(const std::string& device);
std::vector<DeviceSpace> list_devices();

// Sets aside zeroed space, rounded up to 2 MiB, for nobody. Attaches the device if need be, and waits for
// space that is being wiped. A name is unique on the machine, and has up to 95 of A-Z a-z 0-9 . _ -
// Only a persistent grant outlasts a reboot.
void make_grant(const std::string& device, const std::string& name, uint64_t bytes, bool persistent);

// Revokes every descriptor and mapping of the grant, then lets `grantee` open it. The contents stay. When a
// lease runs out, or the machine restarts during one, the grant passes to nobody.
void give_grant(const std::string& name, const Grantee& grantee, uint64_t lease_seconds = 0);

// Sets the lease anew, or with 0 lifts it. Mappings stay.
void renew_grant(const std::string& name, uint64_t lease_seconds);

// Revokes the grant, and has its space wiped in the background. Returns false if there was none.
bool release_grant(const std::string& name);

// Of attached devices.
std::vector<Grant> list_grants();
std::optional<Grant> find_grant(const std::string& name);

}  // namespace headpond::services
