#include "services/site/slot.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

// A record has a line "KEY=VALUE" for each of these.
template <typename SomeSlot, typename Visit>
void for_each_field(SomeSlot& slot, const Visit& visit) {
  visit("name", slot.name);
  visit("directory", slot.directory);
  visit("mount_parent", slot.mount_parent);
  visit("pool", slot.pool);
  visit("size_bytes", slot.size_bytes);
  visit("kept_until", slot.kept_until);
  visit("job", slot.job);
  visit("uid", slot.uid);
  visit("gid", slot.gid);
  visit("user", slot.user);
  visit("node", slot.node);
  visit("node_index", slot.node_index);
  visit("node_count", slot.node_count);
  visit("slurmd_pid", slot.slurmd_pid);
  visit("slurm_bin", slot.slurm_bin);
  visit("drain_bytes_per_second", slot.drain_bytes_per_second);
  visit("drain_seconds", slot.drain_seconds);
  visit("retention_seconds", slot.retention_seconds);
}

template <typename SomeSlot, typename Visit>
void for_each_optional_field(SomeSlot& slot, const Visit& visit) {
  visit("replicas", slot.replicas);
  visit("replica_bytes", slot.replica_bytes);
  visit("warm_directory", slot.warm_directory);
  visit("transport", slot.transport);
  visit("ports", slot.ports);
  visit("metrics", slot.metrics);
  visit("zookeeper", slot.zookeeper);
  visit("zookeeper_timeout", slot.zookeeper_timeout);
  visit("device", slot.device);
  visit("lent", slot.lent);
  visit("created", slot.created);
}

void assign(std::string& field, const std::string& text) { field = text; }
void assign(uint64_t& field, const std::string& text) { field = parse_number(text); }

}  // namespace

Slot Slot::read(const std::string& directory) {
  const std::string path = directory + "/record";
  const std::optional<std::string> text = read_file(path);
  if (!text) fail_with_errno("cannot read " + shell_quote(path));
  std::map<std::string, std::string> values;
  for (const std::string& line : split(*text, "\n")) {
    const size_t equals = line.find('=');
    if (equals != std::string::npos) values[line.substr(0, equals)] = line.substr(equals + 1);
  }
  Slot slot;
  for_each_field(slot, [&](const char* key, auto& field) {
    if (!values.contains(key))
      throw Failure(fmt::format("{} is damaged: it has no {}", shell_quote(path), key));
    assign(field, values[key]);
  });
  for_each_optional_field(slot, [&](const char* key, auto& field) {
    if (values.contains(key)) assign(field, values[key]);
  });
  return slot;
}

Slot Slot::of_job(uint64_t job) {
  if (const std::optional<std::string> refusal = read_file(run_directory(job) + "/refusal"))
    throw Failure(*refusal);
  return read(run_directory(job));
}

std::vector<Slot> Slot::all(const Site& site) {
  std::vector<Slot> slots;
  for (const SitePool& pool : site.pools) {
    if (!is_roots_directory(pool.path)) continue;
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(pool.path, error)) {
      try {
        if (std::filesystem::is_regular_file(entry.path() / "record", error))
          slots.push_back(read(entry.path()));
      } catch (const Failure& failure) {
        tell_user(failure.what());
      }
    }
  }
  std::ranges::sort(slots, {}, [](const Slot& slot) { return std::tie(slot.job, slot.name); });
  return slots;
}

void Slot::write(const std::string& in_directory) const {
  std::string text;
  const auto add = [&](const char* key, const auto& field) { text += fmt::format("{}={}\n", key, field); };
  for_each_field(*this, add);
  for_each_optional_field(*this, add);
  write_file(in_directory + "/record", text, 0644);
}

void Slot::write_both() const {
  write(run_directory(job));
  write(directory);
}

// Each is its mode, its name and its pool, with a tab after each word.
std::vector<Loan> Slot::loans() const {
  const std::vector<std::string> words = split(lent, "\t");
  std::vector<Loan> loans;
  for (size_t at = 0; at + 2 < words.size(); at += 3)
    loans.push_back({words[at + 1], words[at] == "ro", words[at + 2], loans.size() + 1});
  return loans;
}

Loan Slot::add_loan(const std::string& buffer, bool read_only, const std::string& path) {
  lent += fmt::format("{}\t{}\t{}\t", read_only ? "ro" : "rw", buffer, path);
  return loans().back();
}

std::string Slot::mount_of(const Loan& loan) const {
  return !has_scratch() && loans().size() == 1 ? mount_path() : mount_parent + "/persistent-" + loan.name;
}

std::string Slot::runtime_path() const { return run_directory(job) + "/runtime"; }
std::string Slot::hosts_path() const { return run_directory(job) + "/hosts"; }
std::string Slot::secret_path() const { return run_directory(job) + "/secret"; }
bool Slot::has_group() const { return access(hosts_path().c_str(), F_OK) == 0; }

bool Slot::is_given_up() const {
  struct stat found {};
  return lstat(held_path().c_str(), &found) == 0 ? found.st_size == 0 : errno == ENOENT;
}

void Slot::give_up() const {
  if (truncate(held_path().c_str(), 0) != 0 && errno != ENOENT)
    fail_with_errno("cannot empty " + shell_quote(held_path()));
}

std::string run_directory(uint64_t job) { return fmt::format("{}/{}", kRunRoot, job); }

bool is_roots_directory(const std::string& path) {
  struct stat found {};
  return lstat(path.c_str(), &found) == 0 && S_ISDIR(found.st_mode) && found.st_uid == 0 &&
         (found.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

void ensure_roots_directory(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (is_roots_directory(path)) return;
  throw Failure(fmt::format("cannot use {}: {}\nAn administrator has to make it a directory of root's.",
                            shell_quote(path), error ? error.message() : "others than root can change it"));
}

void write_file(const std::string& path, std::string_view bytes, mode_t mode) {
  const std::string draft = path + ".new";
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600));
  errno = file ? ENOSPC : errno;  // For a short write, which sets none.
  if (!file || write(file.get(), bytes.data(), bytes.size()) != static_cast<ssize_t>(bytes.size()) ||
      fchmod(file.get(), mode) != 0 || fdatasync(file.get()) != 0 ||
      rename(draft.c_str(), path.c_str()) != 0) {
    fail_with_errno("cannot write " + shell_quote(path));
  }
}

Descriptor lock_file(const std::string& path) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!file || uninterrupted([&] { return flock(file.get(), LOCK_EX); }) != 0)
    fail_with_errno("cannot lock " + shell_quote(path));
  return file;
}

uint64_t parse_number(const std::string& text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    throw Failure(shell_quote(text) + " is not a number", kExitUsage);
  return number;
}

}  // namespace headpond::services
