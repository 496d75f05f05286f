#include "services/persistent/store.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "fs/pool.h"
#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/buffer/capacity.h"
#include "services/persistent/examination.h"
#include "services/persistent/terms.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxNamedReaders = 3;
constexpr uint64_t kPoolStepBytes = 2 << 20;

[[noreturn]] void no_such_entry(const std::string& name) {
  throw Failure(
      fmt::format("there is no persistent buffer named {0}\n"
                  "To see those there are: headpond buffer list\n"
                  "To make it: headpond buffer create {0} --size SIZE\n"
                  "One that a Slurm site keeps is reached with: sbatch --bb-persistent={0}",
                  name));
}

bool has_expired(const Entry& entry) { return entry.expires != kNever && entry.expires <= seconds_now(); }

std::string describe_tenant(const Occupant& tenant) {
  return fmt::format("{} ({}, since {})", tenant.description, user_name(tenant.uid),
                     format_time(tenant.since));
}

std::string describe_readers(const std::vector<Occupant>& readers) {
  std::string text = "is being read by ";
  for (size_t i = 0; i < std::min(readers.size(), kMaxNamedReaders); ++i)
    text += (i == 0 ? "" : ", ") + describe_tenant(readers[i]);
  if (readers.size() > kMaxNamedReaders)
    text += fmt::format(" and {} more", readers.size() - kMaxNamedReaders);
  return text;
}

std::vector<std::string> directories_in(const std::string& store) {
  std::vector<std::string> names;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(store, error)) {
    try {
      check_persistent_name(entry.path().filename());
      names.push_back(entry.path().filename());
    } catch (const Failure&) {
      continue;  // As lost+found.
    }
  }
  if (error && error.value() != ENOENT) fail_with_errno("cannot list " + shell_quote(store), error.value());
  std::ranges::sort(names);
  return names;
}

// A buffer, while we have its lock.
class Held {
 public:
  // Nothing if there is no such buffer.
  static std::optional<Held> lock(const std::string& directory, Custodian& custodian) {
    std::optional<Folder> folder = read_entry(directory) ? Folder::lock(directory) : std::nullopt;
    std::optional<Entry> entry = folder ? read_entry(directory) : std::nullopt;
    if (!folder || !entry) return std::nullopt;
    return Held(std::move(*folder), custodian, std::move(*entry));
  }

  static Held require(const PersistentStore& store, const std::string& name, Custodian& custodian) {
    std::optional<Held> held = lock(store.directory_of(name), custodian);
    if (!held) no_such_entry(name);
    return std::move(*held);
  }

  // The tenant `leaving` counts as dead.
  std::string settle(const std::string& leaving = "") {
    const auto is_gone = [&](const Occupant& tenant) {
      return tenant.id == leaving || !custodian_.is_alive(tenant);
    };
    const size_t forgotten =
        std::erase_if(entry.readers, is_gone) +
        std::erase_if(entry.damage, [&](const Damage& one) { return drop_if_empty(one); });
    if (forgotten > 0) folder.write(entry);
    if (!entry.writer || (entry.state == EntryState::kUnverified && !is_gone(*entry.writer))) return "";
    try {
      return Examination(folder, custodian_, entry).hand_over();
    } catch (const Failure& failure) {
      throw Failure(
          fmt::format("the persistent buffer {0} cannot be used yet: {1}\n"
                      "Its data is kept. Mend the cause; its next use tries again, as does: "
                      "headpond buffer commit {0}",
                      entry.name, failure.what()));
    }
  }

  // Completes "the buffer ...", or nothing if it is not in use.
  std::string use() const {
    if (entry.state == EntryState::kUnverified && entry.writer && custodian_.is_alive(*entry.writer))
      return "is being written by " + describe_tenant(*entry.writer);
    std::vector<Occupant> readers = entry.readers;
    std::erase_if(readers, [&](const Occupant& reader) { return !custodian_.is_alive(reader); });
    if (!readers.empty()) return describe_readers(readers);
    if (wait_while([&] { return folder.is_pool_attached(); })) return "";
    return "is still open in a program (see: fuser -v " + shell_quote(folder.pool()) + ")";
  }

  void destroy() const {
    folder.abandon();
    custodian_.remove_pool(folder.pool());
    folder.remove();
  }

  Folder folder;
  Entry entry;

 private:
  Held(Folder locked, Custodian& custodian, Entry found)
      : folder(std::move(locked)), entry(std::move(found)), custodian_(custodian) {}

  // Its writer gives a saved pool up by removing or emptying it.
  bool drop_if_empty(const Damage& damage) const {
    const std::string path = folder.path_of(damage.file);
    struct stat found {};
    if (lstat(path.c_str(), &found) == 0 ? found.st_size > 0 : errno != ENOENT) return false;
    unlink(path.c_str());
    unlink((path + ".txt").c_str());
    return true;
  }

  Custodian& custodian_;
};

}  // namespace

void Custodian::make_pool(const std::string& path, const Entry& entry) {
  const Limit limit = pool_limit(path.substr(0, path.rfind('/')));
  if (entry.size_bytes > limit.bytes) {
    throw Failure(fmt::format("only {} is {}\nAsk for a smaller size than {}.", format_size(limit.bytes),
                              limit.what, format_size(entry.size_bytes)));
  }
  make_empty_file(path);
}

std::string PersistentStore::directory_of(const std::string& name) const {
  check_persistent_name(name);
  return directory_ + "/" + name;
}

std::vector<std::string> PersistentStore::names() const {
  std::vector<std::string> names = directories_in(directory_);
  std::erase_if(
      names, [&](const std::string& name) { return access((directory_of(name) + "/record").c_str(), F_OK); });
  return names;
}

std::optional<Entry> PersistentStore::find(const std::string& name) const {
  return read_entry(directory_of(name));
}

Entry PersistentStore::get(const std::string& name) const {
  std::optional<Entry> entry = find(name);
  if (!entry) no_such_entry(name);
  return std::move(*entry);
}

void PersistentStore::create(const NewEntry& wanted) {
  if (wanted.size_bytes < fs::kMinPoolBytes || wanted.size_bytes > fs::kMaxPoolBytes) {
    throw Failure(fmt::format("a persistent buffer cannot have {}\nAsk for a size between {} and {}.",
                              format_size(wanted.size_bytes), format_size(fs::kMinPoolBytes),
                              format_size(fs::kMaxPoolBytes)),
                  kExitUsage);
  }
  const auto refuse_if_there = [&] {
    if (!find(wanted.name)) return;
    throw Failure(
        fmt::format("the persistent buffer {0} exists already\nUse another name, or first run: headpond "
                    "buffer destroy {0}",
                    wanted.name));
  };
  refuse_if_there();
  const Folder folder = Folder::make(directory_of(wanted.name));
  refuse_if_there();
  if (folder.is_unfinished()) {
    custodian_.remove_pool(folder.pool());
    folder.empty();
  }
  Entry entry{.name = wanted.name,
              .owner = wanted.owner,
              .group = wanted.group,
              .size_bytes = wanted.size_bytes / kPoolStepBytes * kPoolStepBytes,
              .created = seconds_now(),
              .expires = wanted.expires};
  entry.verified = entry.created;
  try {
    folder.begin(entry);
    Examination(folder, custodian_, entry).format();
  } catch (const Failure& failure) {
    custodian_.remove_pool(folder.pool());
    folder.remove();
    throw Failure(fmt::format("cannot create the persistent buffer {}: {}", wanted.name, failure.what()));
  }
  folder.finish();
}

void PersistentStore::destroy(const std::string& name) {
  const Held held = Held::require(*this, name, custodian_);
  if (const std::string use = held.use(); !use.empty())
    throw Failure(fmt::format("the persistent buffer {} {}\nDestroy it once that has ended.", name, use));
  held.destroy();
}

void PersistentStore::set_expiry(const std::string& name, int64_t expires) {
  Held held = Held::require(*this, name, custodian_);
  held.entry.expires = expires;
  held.folder.write(held.entry);
}

std::string PersistentStore::take(const std::string& name, const Occupant& tenant, bool read_only) {
  Held held = Held::require(*this, name, custodian_);
  std::string news = held.settle();
  Entry& entry = held.entry;
  if (read_only && std::ranges::count(entry.readers, tenant.id, &Occupant::id) > 0) return news;
  if (read_only || !entry.writer || entry.writer->id != tenant.id) {
    if (has_expired(entry)) {
      throw Failure(
          fmt::format("the persistent buffer {0} expired at {1}\n"
                      "Until it is removed, its owner can run: headpond buffer extend {0} --lifetime 30d",
                      name, format_time(entry.expires)));
    }
    const std::string use = entry.writer ? "is being written by " + describe_tenant(*entry.writer)
                            : read_only  ? ""
                                         : held.use();
    if (!use.empty()) {
      throw Failure(
          fmt::format("the persistent buffer {} {}\nOne may write, or many read. Wait until that has "
                      "ended{}.",
                      name, use, entry.writer ? "" : ", or only read, with " + name + ":ro"));
    }
    if (read_only) {
      entry.readers.push_back(tenant);
    } else {
      entry.writer = tenant;
      entry.state = EntryState::kUnverified;
    }
    held.folder.write(entry);
  }
  if (!read_only) custodian_.give(held.folder.pool(), Party::kWriter, entry);
  return news;
}

std::string PersistentStore::give_back(const std::string& name, const std::string& tenant_id) {
  std::optional<Held> held = Held::lock(directory_of(name), custodian_);
  return held ? held->settle(tenant_id) : "";
}

std::string PersistentStore::settle(const std::string& name) { return give_back(name, ""); }

void PersistentStore::commit(const std::string& name, const std::string& tenant_id) {
  Held held = Held::require(*this, name, custodian_);
  const Entry& entry = held.entry;
  if (entry.state != EntryState::kUnverified || !entry.writer || entry.writer->id != tenant_id)
    throw Failure("only its writer can commit it");
  Examination(held.folder, custodian_, held.entry).commit();
}

std::vector<std::string> PersistentStore::commit_arguments(const std::string& name) const {
  const Entry entry = get(name);
  if (entry.state != EntryState::kUnverified)
    throw Failure("the persistent buffer " + name + " has no writer");
  return verifier_arguments(directory_of(name), "commit", entry.writer);
}

std::string PersistentStore::collect() {
  std::string news;
  const auto tell = [&](const std::string& line) { news += (news.empty() ? "" : "\n") + line; };
  const auto collect_one = [&](const std::string& name) {
    const std::optional<Entry> seen = find(name);
    if (!seen) {
      const std::optional<Folder> folder = Folder::lock(directory_of(name));
      if (!folder || !folder->is_unfinished()) return;
      custodian_.remove_pool(folder->pool());
      return folder->remove();
    }
    const std::optional<Held> held =
        has_expired(*seen) ? Held::lock(directory_of(name), custodian_) : std::nullopt;
    if (!held || !has_expired(held->entry) || !held->use().empty()) return;
    held->destroy();
    tell(fmt::format("the persistent buffer {} expired at {}, and has been removed", name,
                     format_time(held->entry.expires)));
  };
  try {
    for (const std::string& name : directories_in(directory_)) {
      try {
        collect_one(name);
      } catch (const Failure&) {
        continue;  // Whoever lists or uses that buffer hears of it.
      }
    }
  } catch (const std::exception& error) {
    tell(error.what());
  }
  return news;
}

std::string PersistentStore::describe(const std::string& name, const Damage& damage) const {
  return describe_damage(directory_of(name), damage);
}

}  // namespace headpond::services
