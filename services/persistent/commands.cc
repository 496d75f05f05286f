#include "services/persistent/commands.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/base/volume_access.h"
#include "services/command/environment.h"
#include "services/persistent/own_store.h"
#include "services/persistent/terms.h"

namespace headpond::services {
namespace {

void tell_if_any(const std::string& news) {
  if (!news.empty()) tell_user(news);
}

std::string expiry_of(const Entry& entry) {
  return entry.expires == kNever ? "never" : format_time(entry.expires);
}

std::string holders_of(const Entry& entry) {
  if (entry.writer) return entry.writer->description;
  if (entry.readers.empty()) return "-";
  return fmt::format("{} reader{}", entry.readers.size(), entry.readers.size() == 1 ? "" : "s");
}

int64_t expiry_after(const std::string& lifetime) {
  const int64_t seconds = lifetime.empty() ? kNever : parse_lifetime(lifetime);
  return seconds == kNever ? kNever : seconds_now() + seconds;
}

NewEntry wanted_by(const BufferCommand& command) {
  const std::optional<uint64_t> size = parse_size(command.size);
  if (!size)
    throw Failure(shell_quote(command.size) + " is not a size\nWrite it like 512M, 4G or 1.5T.", kExitUsage);
  const fs::Credentials& own = own_credentials();
  const gid_t group = command.group.empty() ? own.gid : parse_group(command.group);
  if (!own.privileged && !own.in_group(group))
    throw Failure("you are not in the group " + group_name(group) + "\nTo see yours: id", kExitUsage);
  return {command.name, own.uid, group, *size, expiry_after(command.lifetime)};
}

void make_store(const std::string& directory) {
  std::error_code error;
  if (std::filesystem::create_directories(directory, error)) chmod(directory.c_str(), 0700);
  if (!error) return;
  throw Failure(fmt::format("cannot make {}: {}\nName another directory with --store.",
                            shell_quote(directory), error.message()));
}

// So that a report does not name dead holders. A buffer that cannot be settled is shown all the same.
void settle_for_report(PersistentStore& store, const std::string& name) {
  try {
    store.find(name);
  } catch (const Failure&) {
    return;  // The report says why.
  }
  try {
    tell_if_any(store.settle(name));
  } catch (const Failure& failure) {
    tell_user(failure.what());
  }
}

void commit(PersistentStore& store, const std::string& directory, const std::string& name) {
  end_abandoned_holders(directory, name, true);
  tell_if_any(store.settle(name));
  if (commit_running(name, directory)) return;
  // With no writer, the checkpoint is the volume as it is.
  if (const std::optional<Occupant> writer = store.get(name).writer) {
    throw Failure(
        fmt::format("cannot reach {}, which writes the persistent buffer {}\n"
                    "Run this with its $HEADPOND_RUNTIME_DIR.",
                    writer->description, name));
  }
}

std::vector<Home> homes_within_reach() {
  std::vector<Home> homes;
  // A Slurm job's buffers have a runtime directory of their own.
  if (const std::optional<Home> own = enclosing_buffer()) {
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(parent_path(own->path()), error))
      homes.emplace_back(entry.path());
  }
  for (const Home& home : Home::all()) homes.push_back(home);
  return homes;
}

}  // namespace

int list_entries(const PersistentStore& store, Format format) {
  std::vector<Entry> entries;
  int exit_status = 0;
  size_t width = 4;
  for (const std::string& name : store.names()) {
    try {
      if (std::optional<Entry> entry = store.find(name)) entries.push_back(std::move(*entry));
      width = std::max(width, name.size());
    } catch (const Failure& failure) {
      tell_user(failure.what());
      exit_status = failure.exit_status();
    }
  }
  if (format == Format::kJson) {
    std::string text;
    for (const Entry& entry : entries)
      text += (text.empty() ? "" : ",\n") + entry_as_json(entry, store.directory_of(entry.name));
    fmt::print("[{}]\n", text);
    return exit_status;
  }
  const auto row = [&](const auto&... cells) {
    fmt::print("{1:<{0}}  {2:<10} {3:<10} {4:>10}  {5:<12}  {6:<19}  {7}\n", width, cells...);
  };
  if (!entries.empty()) row("NAME", "OWNER", "GROUP", "SIZE", "STATE", "EXPIRES", "HELD BY");
  for (const Entry& entry : entries) {
    row(entry.name, user_name(entry.owner), group_name(entry.group), format_size(entry.size_bytes),
        name_of(entry.state), expiry_of(entry), holders_of(entry));
  }
  return exit_status;
}

void show_entry(const PersistentStore& store, const std::string& name, Format format) {
  const Entry entry = store.get(name);
  if (format == Format::kJson) return fmt::print("{}\n", entry_as_json(entry, store.directory_of(name)));
  const auto field = [](const char* label, const std::string& value) {
    fmt::print("{:<11} {}\n", label, value);
  };
  const auto tenant = [&](const char* label, const Occupant& one) {
    field(label,
          fmt::format("{} ({}, since {})", one.description, user_name(one.uid), format_time(one.since)));
  };
  field("name", entry.name);
  field("owner", user_name(entry.owner));
  field("group", group_name(entry.group));
  field("size", format_size(entry.size_bytes));
  field("pool", store.pool_of(name));
  field("created", format_time(entry.created));
  field("expires", expiry_of(entry));
  field("state", name_of(entry.state));
  field("checkpoint", format_time(entry.verified));
  if (entry.writer) tenant("writer", *entry.writer);
  for (const Occupant& reader : entry.readers) tenant("reader", reader);
  for (const Damage& damage : entry.damage)
    fmt::print("\nAt {} {}\n", format_time(damage.found), store.describe(name, damage));
}

bool commit_running(const std::string& name, const std::string& own_store) {
  for (const Home& home : homes_within_reach()) {
    const PersistentUse use = home.read_record().value_or(Record()).persistent;
    if (use.name != name || use.store != own_store || use.read_only) continue;
    Control control(home);
    record_of_running(control);
    const std::optional<Reply> reply = control.ask({.verb = Verb::kCommit});
    if (!reply)
      throw Failure("the daemon of the buffer " + home.name() + " ended during the commit\nTry again.");
    if (reply->exit_status != 0) throw Failure(reply->message, reply->exit_status);
    return true;
  }
  return false;
}

std::string chosen_store(const BufferCommand& command) {
  if (!command.store.empty()) return command.store;
  const std::optional<Home> home = enclosing_buffer();
  Record record = (home ? home->read_record() : std::nullopt).value_or(Record());
  record.beside.push_back(record.persistent);
  for (const PersistentUse& use : record.beside) {
    if (use.name == command.name && !use.store.empty()) return use.store;
  }
  return load_settings({}).store;
}

int run_buffer_command(const BufferCommand& command) {
  const auto& [verb, name] = std::tie(command.verb, command.name);
  if (verb != "list") check_persistent_name(name);
  const std::string directory = own_store_directory(chosen_store(command));
  const Format format = command.json ? Format::kJson : Format::kText;
  PersistentStore store = own_store(directory);
  if (verb == "destroy") {
    end_abandoned_holders(directory, name, false);
    const Entry entry = store.get(name);
    store.destroy(name);
    if (command.json) fmt::print("{}\n", entry_as_json(entry, store.directory_of(name)));
    return 0;
  }
  // First, so that it can rescue one that has just expired.
  if (verb == "extend") store.set_expiry(name, expiry_after(command.lifetime));
  tell_if_any(store.collect());
  if (verb == "list") {
    for (const std::string& one : store.names()) settle_for_report(store, one);
    return list_entries(store, format);
  }
  if (verb == "create") {
    const NewEntry wanted = wanted_by(command);
    make_store(directory);
    store.create(wanted);
  }
  if (verb == "commit") commit(store, directory, name);
  if (verb == "show") settle_for_report(store, name);
  if (verb == "show" || command.json) show_entry(store, name, format);
  return 0;
}

}  // namespace headpond::services
