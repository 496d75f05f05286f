#include "services/site/kept.h"

#include <fmt/chrono.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/grant/grant.h"
#include "services/site/cgroup.h"
#include "services/site/device.h"
#include "services/site/lending.h"
#include "services/site/process.h"
#include "services/site/scheduler.h"
#include "services/site/verbs.h"

namespace headpond::services {
namespace {

constexpr uint64_t kSettleDeadlineSeconds = 20;

uint64_t now() { return std::time(nullptr); }

// Root does not go into the user's directories: the user's own process has emptied them.
void remove_entries(const std::string& directory) {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(directory, error))
    std::remove(entry.path().c_str());
  if (rmdir(directory.c_str()) != 0 && errno != ENOENT)
    tell_user(fmt::format("cannot remove {}: {}", shell_quote(directory), error_text(errno)));
}

// Returns false if the slot may still have a grant, whose link goes only with it.
bool release_pool(const Slot& slot) {
  carry_on_after([&] { remove_pool_on_device(slot.device, slot.name, slot.pool_path()); });
  std::error_code error;
  return !std::filesystem::is_symlink(slot.pool_path(), error);
}

void remove_slot(Slot slot) {
  if (!slot.device.empty() && !release_pool(slot)) {
    // Nothing else knows of the grant, so the record stays for the next collection.
    slot.give_up();
    slot.kept_until = now() + slot.retention_seconds;
    return slot.write(slot.directory);
  }
  unlink(slot.pool_path().c_str());
  unlink(slot.held_path().c_str());  // Or settling would keep the notes and the spill file.
  const auto is_gone = [](const std::string& path) { return rmdir(path.c_str()) == 0 || errno == ENOENT; };
  if (!is_gone(slot.warm_directory) || !is_gone(slot.notes_path())) {
    run_as_user(slot, "settle", kSettleDeadlineSeconds);
    is_gone(slot.warm_directory);
  }
  remove_entries(slot.directory);
}

// Removes the slot or marks it as kept, and removes its mount.
void end_slot(Slot slot) {
  const bool is_owed = run_as_user(slot, "settle", kSettleDeadlineSeconds).status != 0 && !slot.is_given_up();
  std::vector<std::string> mounts = {slot.mount_path()};
  for (const Loan& loan : slot.loans()) mounts.push_back(slot.mount_of(loan));
  for (const std::string& mount : mounts) {
    umount2(mount.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
    std::remove(mount.c_str());
  }
  rmdir(slot.mount_parent.c_str());
  carry_on_after([&] { take_loans_back(slot); });
  if (!is_owed) return remove_slot(slot);
  // This cuts off whatever has outlived the job.
  if (!slot.device.empty()) carry_on_after([&] { give_grant(slot.name, Grantee::writer(slot.uid)); });
  slot.kept_until = now() + slot.retention_seconds;
  slot.write(slot.directory);
  tell_user(fmt::format("the buffer {} of {} was not staged out, and is kept for {}", slot.name, slot.user,
                        format_duration(slot.retention_seconds)));
}

bool is_current(const Slot& slot) {
  return access((run_directory(slot.job) + "/record").c_str(), F_OK) == 0 &&
         Slot::read(run_directory(slot.job)).name == slot.name;
}

void collect_slot(const Slot& slot, Doubt doubt) {
  if (!slot.device.empty()) carry_on_after([&] { attach_device(slot.device); });  // In case of a reboot.
  if (slot.kept_until != 0) {
    const bool is_late = slot.kept_until <= now();
    if (is_late) tell_user(fmt::format("the kept buffer {} of {} has expired", slot.name, slot.user));
    if (is_late || slot.is_given_up()) remove_slot(slot);
  } else if (!is_current(slot)) {
    end_slot(slot);  // The node has been rebooted.
  } else {
    const std::optional<ProcessEntry> slurmd = read_process(static_cast<pid_t>(slot.slurmd_pid));
    const bool doubted = doubt == Doubt::kEveryJob || !slurmd || slurmd->name != "slurmd";
    if (doubted && job_has_ended(slot)) end_job(slot.job);
  }
}

// Empty if there is room.
std::string why_no_room(const Site& site, const SitePool& pool, uint64_t bytes) {
  uint64_t running_bytes = 0;
  uint64_t kept_bytes = 0;
  for (const Slot& other : Slot::all(site)) {
    if (other.pool != pool.name) continue;
    (other.kept_until != 0 ? kept_bytes : running_bytes) += other.size_bytes;
    if (other.kept_until == 0) running_bytes += other.replica_bytes;
  }
  const uint64_t persistent = persistent_bytes(site, pool, false);
  if (running_bytes + kept_bytes + persistent + bytes <= pool.capacity_bytes) return "";
  return fmt::format(
      "the pool {} has no room for {}: of its {}, jobs have {}, persistent buffers {} and kept buffers {}",
      pool.name, format_size(bytes), format_size(pool.capacity_bytes), format_size(running_bytes),
      format_size(persistent), format_size(kept_bytes));
}

std::vector<Slot> kept_slots() {
  std::vector<Slot> slots = Slot::all(load_site());
  std::erase_if(slots, [](const Slot& slot) {
    return slot.kept_until == 0 || slot.is_given_up() || (geteuid() != 0 && geteuid() != slot.uid);
  });
  return slots;
}

Slot find_kept(const std::string& name) {
  for (const Slot& slot : kept_slots()) {
    if (slot.name == name) return slot;
  }
  throw Failure(
      fmt::format("no buffer named {} is kept {}on this node\nTo see those that are: headpond kept list",
                  shell_quote(name), geteuid() == 0 ? "" : "for you "));
}

}  // namespace

void carry_on_after(const std::function<void()>& step) {
  try {
    step();
  } catch (const std::exception& error) {
    tell_user(error.what());
  }
}

Descriptor lock_node() {
  if (mkdir(kRunRoot, 0755) == 0) chmod(kRunRoot, 0755);
  return lock_file(std::string(kRunRoot) + "/lock");
}

void end_job(uint64_t job) {
  const std::string directory = run_directory(job);
  if (const std::string cgroup = read_file(directory + "/launched").value_or(""); !cgroup.empty())
    remove_buffer_cgroup(cgroup);
  if (access((directory + "/record").c_str(), F_OK) == 0)
    carry_on_after([&] { end_slot(Slot::read(directory)); });
  remove_entries(directory);
}

void collect(const Site& site, Doubt doubt) {
  for (const Slot& slot : Slot::all(site)) carry_on_after([&] { collect_slot(slot, doubt); });
  carry_on_after([&] { collect_persistent(site, doubt == Doubt::kEveryJob); });
  carry_on_after([&] { withhold_kept_space(site); });
}

void require_room(const Site& site, const SitePool& pool, uint64_t bytes, const Slot& slot) {
  if (why_no_room(site, pool, bytes).empty()) return;
  collect(site, Doubt::kEveryJob);
  if (const std::string reason = why_no_room(site, pool, bytes); !reason.empty())
    throw Failure(reason + "\nSubmit the job again with a smaller size, or with --exclude=" + slot.node +
                  ".");
}

int list_kept(Format format) {
  const std::vector<Slot> slots = kept_slots();
  nlohmann::json list = nlohmann::json::array();
  constexpr const char* kRow = "{:<16} {:<12} {:<10} {:>10}  {:<16}  {}\n";
  if (format == Format::kText && !slots.empty())
    fmt::print(kRow, "NAME", "USER", "MEDIUM", "SIZE", "KEPT UNTIL", "POOL");
  for (const Slot& slot : slots) {
    list.push_back({{"name", slot.name},
                    {"job", slot.job},
                    {"user", slot.user},
                    {"medium", slot.pool},
                    {"size_bytes", slot.size_bytes},
                    {"kept_until", slot.kept_until},
                    {"pool", slot.pool_path()}});
    if (format == Format::kJson) continue;
    const std::string until = fmt::format("{:%F %R}", fmt::localtime(static_cast<time_t>(slot.kept_until)));
    fmt::print(kRow, slot.name, slot.user, slot.pool, format_size(slot.size_bytes), until, slot.pool_path());
  }
  if (format == Format::kJson)
    fmt::print("{}\n", list.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
  return 0;
}

int retry_kept(const std::string& name, const std::vector<std::string>& stage_out) {
  const Slot slot = find_kept(name);
  if (geteuid() != 0) return retry_drain(slot, stage_out);
  Outcome outcome = run_as_user(slot, "retry", kNoDeadline, stage_out);
  // The user's file names must not drive root's terminal.
  std::ranges::replace_if(
      outcome.output, [](unsigned char c) { return std::iscntrl(c) != 0 && c != '\n'; }, '?');
  fmt::print(stderr, "{}", outcome.output);
  collect_kept();
  return outcome.status;
}

int purge_kept(const std::string& name) {
  if (geteuid() != 0) {
    find_kept(name).give_up();
    return 0;
  }
  const Descriptor lock = lock_node();
  remove_slot(find_kept(name));
  collect(load_site(), Doubt::kAfterRestart);
  return 0;
}

int collect_kept() {
  if (geteuid() != 0)
    throw Failure("only root can collect\nTo give up a buffer of yours: headpond kept purge NAME");
  const Descriptor lock = lock_node();
  collect(load_site(), Doubt::kEveryJob);
  return 0;
}

int check_site(const std::string& path, Format format) {
  const Site site = load_site(path.empty() ? kSitePath : path);
  std::string resources;
  std::vector<std::string> lines;
  nlohmann::json pools = nlohmann::json::array();
  for (const SitePool& pool : site.pools) {
    resources +=
        fmt::format("{}bb:{}:{}M", resources.empty() ? "" : ",", pool.name, pool.capacity_bytes >> 20);
    lines.push_back(
        fmt::format("Name=bb Type={} Count={}M Flags=CountOnly", pool.name, pool.capacity_bytes >> 20));
    pools.push_back({{"name", pool.name},
                     {"default", pool.name == site.default_pool},
                     {"dram", pool.dram},
                     {"capacity_bytes", pool.capacity_bytes},
                     {"max_bytes", pool.max_bytes}});
  }
  if (format == Format::kJson) {
    const nlohmann::json report{{"pools", pools}, {"gres", resources}, {"gres_conf", lines}};
    fmt::print("{}\n", report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
    return 0;
  }
  fmt::print("# Buffers appear in {}. The epilog drains for up to {}{}, and failures are kept for {}.\n",
             site.mount_root, format_duration(site.drain_seconds),
             site.drain_bytes_per_second != 0 ? " at " + format_size(site.drain_bytes_per_second) + "/s" : "",
             format_duration(site.retention_seconds));
  fmt::print("# Persistent buffers last {}, or up to {}, and are verified by the account {}.\n",
             format_duration(site.default_lifetime_seconds), format_duration(site.max_lifetime_seconds),
             site.verifier_account);
  for (const SitePool& pool : site.pools) {
    fmt::print("# {}{}: {} in {}, at most {} for a job\n", pool.name,
               pool.name == site.default_pool ? " (the default)" : "", pool.dram ? "memory" : "storage",
               pool.device.empty() ? pool.path : pool.device, format_size(pool.max_bytes));
  }
  fmt::print("\n# slurm.conf, on the NodeName line\nGres={}\n\n# gres.conf\n", resources);
  for (const std::string& line : lines) fmt::print("{}\n", line);
  return 0;
}

}  // namespace headpond::services
