#include "services/grant/whole_device.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <sstream>

#include "fs/pool_device.h"
#include "fs/pool_file.h"
#include "services/base/descriptor.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/grant/users.h"
#include "services/group/files.h"

namespace headpond::services::whole_device {
namespace {

constexpr const char* kRecords = "/var/lib/headpond/devices";
constexpr int kRecordVersion = 1;
constexpr const char* kLoadTheModule = "To share it between jobs, run: modprobe headpond";

enum State : int { kWiped, kToBeWiped, kGranted };

// What root remembers of a device. Its file is named by the device's address, since a reboot may renumber it.
struct Record {
  std::string device, file;
  dev_t number = 0;
  uint64_t bytes = 0;
  bool known = false;

  int state = kToBeWiped;
  std::string name = ".";
  bool persistent = false;
  Grantee grantee;
};

Record read_record(const std::string& device) {
  struct stat found {};
  if (stat(device.c_str(), &found) != 0) fail_with_errno("cannot use " + shell_quote(device));
  const std::string address(trim(read_file(fs::sysfs_directory(found.st_rdev) + "/resource").value_or("")));
  if (address.empty()) throw Failure("the kernel does not say where " + shell_quote(device) + " lies");
  Record record{.device = canonical_path(device),
                .file = fmt::format("{}/{}", kRecords, address),
                .number = found.st_rdev,
                .bytes = fs::examine_dax_device(found).value_or(fs::DaxDevice{}).bytes};
  const std::optional<std::string> text = read_file(record.file);
  if (!text && errno == ENOENT) return record;
  std::istringstream words(text.value_or(""));
  int64_t version = 0, user = 0, group = 0;
  words >> version >> record.state >> record.name >> record.persistent >> user >> group >>
      record.grantee.writable;
  if (version > kRecordVersion) throw Failure(record.file + " has a newer format\nUse a newer Headpond.");
  if (!words || record.state < kWiped || record.state > kGranted) {
    throw Failure(
        fmt::format("{} is damaged\nTo give up what {} holds, remove that file and add --erase to: "
                    "headpond grant attach",
                    record.file, record.device));
  }
  if (user >= 0) record.grantee.user = user;
  if (group >= 0) record.grantee.group = group;
  record.known = true;
  return record;
}

void write_record(const Record& record) {
  const auto number = [](std::optional<uint32_t> id) { return id ? int64_t{*id} : -1; };
  const Grantee& grantee = record.grantee;
  write_private_file(record.file, fmt::format("{} {} {} {:d} {} {} {:d}\n", kRecordVersion, record.state,
                                              record.name, record.persistent, number(grantee.user),
                                              number(grantee.group), grantee.writable));
  for (const char* path : {record.file.c_str(), kRecords}) {
    if (fsync(Descriptor(open(path, O_RDONLY | O_CLOEXEC)).get()) != 0)
      fail_with_errno("cannot write " + record.file);
  }
}

std::vector<Record> known_records() {
  std::vector<Record> records;
  if (access(kRecords, R_OK) != 0) return records;
  for (const std::string& entry : entries_of("/sys/bus/dax/devices")) {
    const std::string device = "/dev/" + base_name(entry);
    if (!is_dax_device(device)) continue;
    if (Record record = read_record(device); record.known) records.push_back(std::move(record));
  }
  return records;
}

std::optional<Record> find_record(const std::string& name) {
  for (Record& record : known_records()) {
    if (record.state == kGranted && record.name == name) return std::move(record);
  }
  return std::nullopt;
}

Descriptor lock_records() {
  if (geteuid() != 0) throw Failure("only root can manage grants");
  mkdir(parent_path(kRecords).c_str(), 0755);
  mkdir(kRecords, 0700);
  Descriptor directory(open(kRecords, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!directory || uninterrupted([&] { return flock(directory.get(), LOCK_EX); }) != 0)
    fail_with_errno(std::string("cannot lock ") + kRecords);
  return directory;
}

void require_unused(const Record& record) {
  if (const std::optional<std::string> process = find_user(record.number)) {
    throw Failure(
        fmt::format("process {} still has {}, and only the kernel module could take it away\n"
                    "End that process, and try again.",
                    *process, record.device));
  }
}

// Its owner may have bound it somewhere else.
void remove_node(const std::string& path) {
  if (chown(path.c_str(), 0, 0) == 0) chmod(path.c_str(), 0);
  unlink(path.c_str());
}

void place_node(const Record& record) {
  const std::string path = grant_path(record.name);
  const Grantee& grantee = record.grantee;
  const std::string directory = parent_path(path);
  if (mkdir(directory.c_str(), 0755) == 0) chmod(directory.c_str(), 0755);
  remove_node(path);
  if (mknod(path.c_str(), S_IFCHR, record.number) != 0 ||
      chown(path.c_str(), grantee.writable ? grantee.user.value_or(0) : 0, grantee.group.value_or(0)) != 0 ||
      chmod(path.c_str(), (grantee.writable ? 0600 : 0400) | (grantee.group ? 0040 : 0)) != 0) {
    fail_with_errno("cannot make " + path);
  }
}

void wipe(Record& record) {
  require_unused(record);
  const Descriptor device(open(record.device.c_str(), O_RDWR | O_CLOEXEC));
  void* start =
      device ? mmap(nullptr, record.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, device.get(), 0) : MAP_FAILED;
  if (start == MAP_FAILED) fail_with_errno("cannot wipe " + record.device);
  const fs::Media media = fs::libpmem_media();
  media.zero(static_cast<char*>(start), record.bytes);
  media.fence();
  munmap(start, record.bytes);
  record.state = kWiped;
  write_record(record);
}

void end_grant(Record& record) {
  if (record.state == kGranted) remove_node(grant_path(record.name));
  record.state = kToBeWiped;
  write_record(record);
}

// Requires the lock. Only what a grant of ours has left may be wiped unasked.
Record take(const std::string& device, bool erase) {
  Record record = read_record(device);
  if (record.state == kGranted) {
    if (erase)
      throw Failure(fmt::format("{} holds the grant {}\nRelease it first.", record.device, record.name));
    if (access(grant_path(record.name).c_str(), F_OK) == 0) return record;
    record.persistent ? place_node(record) : end_grant(record);  // The machine has restarted.
    return record;
  }
  if (!erase && (!record.known || record.state == kWiped)) {
    fs::PoolFile pool(record.device);
    const std::string problem = pool.open(fs::PoolFile::Use::kRead);
    if (!problem.empty()) throw Failure(problem + "\n" + kLoadTheModule);
    if (!pool.blank()) {
      throw Failure(
          fmt::format("{} is not blank, and was left as it is\nIf it holds grants, run: modprobe headpond. "
                      "To give its contents up, add --erase to: headpond grant attach",
                      record.device));
    }
  }
  if (erase) require_unused(record);
  if (erase || !record.known) end_grant(record);
  return record;
}

DeviceSpace describe(const Record& record) {
  return {record.device, record.bytes, record.state == kWiped ? record.bytes : 0,
          record.state == kToBeWiped ? record.bytes : 0};
}

}  // namespace

DeviceSpace attach(const std::string& device, bool erase) {
  const Descriptor lock = lock_records();
  Record record = take(device, erase);
  if (erase) wipe(record);
  return describe(record);
}

bool surrender(const std::string& device) {
  if (access(kRecords, F_OK) != 0) return false;
  const Descriptor lock = lock_records();
  const Record record = read_record(device);
  if (!record.known) return false;
  if (record.state == kGranted) {
    throw Failure(
        fmt::format("{} holds the grant {}, which was made without the kernel module\n"
                    "Release it first, or unload the module.",
                    record.device, record.name));
  }
  require_unused(record);
  if (unlink(record.file.c_str()) != 0 || fsync(lock.get()) != 0)
    fail_with_errno("cannot remove " + record.file);
  return record.state == kToBeWiped;
}

void make(const std::string& device, const std::string& name, uint64_t bytes, bool persistent) {
  const Descriptor lock = lock_records();
  Record record = take(device, false);
  if (find_record(name))
    throw Failure("the grant " + name + " exists already\nRelease it, or use another name.");
  if (record.state == kGranted) {
    throw Failure(fmt::format("without the kernel module {} has one holder at a time, and {} has it\n{}",
                              record.device, record.name, kLoadTheModule));
  }
  if (bytes > record.bytes) {
    throw Failure(fmt::format("cannot set aside {} for {}: {} has {}\nAsk for less.", format_size(bytes),
                              name, record.device, format_size(record.bytes)));
  }
  if (record.state != kWiped) wipe(record);
  record.state = kGranted;
  record.name = name;
  record.persistent = persistent;
  record.grantee = {};
  write_record(record);
  place_node(record);
}

bool give(const std::string& name, const Grantee& grantee) {
  if (!find_record(name)) return false;
  if (grantee.user && !grantee.writable) {
    throw Failure(
        "without the kernel module, a node's owner could make it writable\n"
        "Give the grant to a group, or run: modprobe headpond");
  }
  const Descriptor lock = lock_records();
  std::optional<Record> record = find_record(name);
  if (!record) return false;
  const auto pass_to = [&](const Grantee& next) {
    record->grantee = next;
    write_record(*record);
    place_node(*record);
  };
  pass_to({});
  require_unused(*record);
  pass_to(grantee);
  return true;
}

bool release(const std::string& name) {
  if (!find_record(name)) return false;
  const Descriptor lock = lock_records();
  std::optional<Record> record = find_record(name);
  if (!record) return false;
  end_grant(*record);
  if (!find_user(record->number)) wipe(*record);  // Or else before the next grant.
  return true;
}

std::vector<DeviceSpace> devices() {
  std::vector<DeviceSpace> spaces;
  for (const Record& record : known_records()) spaces.push_back(describe(record));
  return spaces;
}

std::vector<Grant> grants() {
  std::vector<Grant> found;
  for (const Record& record : known_records()) {
    if (record.state == kGranted)
      found.push_back({record.name, record.device, record.bytes, 1, record.persistent, record.grantee});
  }
  return found;
}

}  // namespace headpond::services::whole_device
