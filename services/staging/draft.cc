#include "services/staging/draft.h"

#include <cstdio>

#include "services/base/text.h"
#include "services/staging/peers.h"

namespace headpond::services {
namespace {

constexpr std::string_view kPrefix = ".headpond-";
constexpr std::string_view kSuffix = ".part";
constexpr size_t kDigestBytes = 8;

}  // namespace

std::string hidden_name(const std::string& seed) {
  return std::string(kPrefix).append(digest(seed, kDigestBytes)).append(kSuffix);
}

bool is_hidden_name(std::string_view name) {
  return name.size() == kPrefix.size() + 2 * kDigestBytes + kSuffix.size() && name.starts_with(kPrefix) &&
         name.ends_with(kSuffix) &&
         name.find_first_not_of("0123456789abcdef", kPrefix.size()) == name.size() - kSuffix.size();
}

// The drafts of one buffer that are bound for one path.
struct Draft::Rivals {
  std::vector<unsigned> numbers;
  std::mutex publishing;
  uint64_t published_serial = 0;

  static inline std::mutex mutex;  // For `all` and `numbers`.
  static inline std::atomic<uint64_t> last_serial = 0;
  static std::unordered_map<uint64_t, Rivals> all;
};
std::unordered_map<uint64_t, Draft::Rivals> Draft::Rivals::all;

Draft::Draft(const Item& item)
    : item_(item), key_(checksum(item.context().identity + item.destination_path())) {
  {
    const std::lock_guard lock(Rivals::mutex);
    rivals_ = &Rivals::all[key_];
    while (std::ranges::count(rivals_->numbers, number_) != 0) ++number_;
    rivals_->numbers.push_back(number_);
  }
  name_ = hidden_name(item.context().identity + ":" + std::to_string(number_) + "/" + item.destination_name);
  renew();
}

Draft::~Draft() {
  if (exists_) item_.context().to.unlink(item_.destination_directory(), name_);
  const std::lock_guard lock(Rivals::mutex);
  std::erase(rivals_->numbers, number_);
  if (rivals_->numbers.empty()) Rivals::all.erase(key_);
}

void Draft::renew() { serial_ = ++Rivals::last_serial; }

Status Draft::make(fs::Callback<Status(const std::string&)> create) {
  Status status = create(name_);
  if (status == EEXIST) {
    item_.context().to.unlink(item_.destination_directory(), name_);
    status = create(name_);
  }
  exists_ = status == 0;
  return status;
}

bool Draft::publish(const Store::Version& version) {
  const std::lock_guard lock(rivals_->publishing);
  if (rivals_->published_serial > serial_) {
    ++item_.context().tally.skipped;
    if (item_.delivered != nullptr) *item_.delivered = true;
    return true;
  }
  const Status status = item_.context().to.rename(item_.destination_directory(), name_,
                                                  item_.destination_name, RENAME_NOREPLACE);
  if (status == 0) {
    exists_ = false;
    item_.deliver(version, true);
  } else if (status != EEXIST && status != EINVAL && status != ENOSYS) {  // The last two: no such flag there.
    item_.fail(status);
    return false;
  } else if (!replace(version)) {
    return false;
  }
  rivals_->published_serial = serial_;
  return true;
}

bool Draft::replace(const Store::Version& version) {
  const TransferContext& context = item_.context();
  const Store::Handle directory = item_.destination_directory();
  NameLock lock(item_);
  if (!lock.acquire()) return false;
  struct stat found {};
  const Status looked = context.to.stat(directory, item_.destination_name, found);
  if (looked != 0 && looked != ENOENT) {
    item_.fail(looked);
    return false;
  }
  const bool taken = looked == 0;
  const mode_t type = found.st_mode & S_IFMT;
  if (taken && type != S_IFREG && type != S_IFLNK && type != (version.attributes.st_mode & S_IFMT)) {
    item_.fail(type == S_IFDIR ? "a directory is in the way" : "a special file is in the way");
    return false;
  }
  if (taken && lock.is_from_peer(found, version.attributes)) {
    lock.release();
    const bool same =
        have_same_contents({context.to, directory, name_}, item_.destination(), context.tally.cancelled);
    if (same) {
      item_.deliver(version, false);
    } else if (!context.tally.cancelled) {
      item_.fail("another node of this job has put different data there");
    }
    return same;
  }
  if (const Status status = context.to.rename(directory, name_, item_.destination_name, 0)) {
    item_.fail(status);
    return false;
  }
  exists_ = taken && found.st_nlink > 1;  // A rename between two names of one file leaves both.
  item_.deliver(version, true);
  return true;
}

bool copy_special(const Item& item, const Store::Version& version) {
  Store& to = item.context().to;
  const Store::Handle directory = item.destination_directory();
  const mode_t type = version.attributes.st_mode & S_IFMT;
  std::string target;
  Status status =
      type == S_IFLNK ? item.context().from.read_link(item.source_directory(), item.source_name, target) : 0;
  const auto create = [&](const std::string& name) {
    return type == S_IFLNK ? to.make_symlink(directory, name, target)
                           : to.make_node(directory, name, type | 0600, version.attributes.st_rdev);
  };
  Draft draft(item);
  if (status == 0) status = draft.make(create);
  if (status == 0) status = copy_metadata(to, version.attributes, directory, draft.name());
  if (status != 0) item.fail(status);
  return status == 0 && draft.publish(version);
}

void copy_as_link(const Item& item, const Store::Version& version, Store::Handle top,
                  const std::string& path) {
  Store& to = item.context().to;
  struct stat copy {};
  struct stat found {};
  if (to.stat(item.destination_directory(), item.destination_name, found) == 0 &&
      to.stat(top, path, copy) == 0 && found.st_dev == copy.st_dev && found.st_ino == copy.st_ino) {
    return item.deliver(version, false);
  }
  Draft draft(item);
  const auto create = [&](const std::string& name) {
    return to.link(top, path, item.destination_directory(), name);
  };
  if (const Status status = draft.make(create)) return item.fail(status);
  draft.publish(version);
}

}  // namespace headpond::services
