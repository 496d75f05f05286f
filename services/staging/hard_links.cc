#include "services/staging/hard_links.h"

#include "services/staging/draft.h"

namespace headpond::services {

bool HardLinks::claim(const Item& item, const struct stat& attributes) {
  if (attributes.st_nlink < 2) return true;
  std::unique_lock lock(mutex_);
  const auto [found, first] = groups_.try_emplace({attributes.st_dev, attributes.st_ino});
  Group& group = found->second;
  ++group.seen;
  if (first) return true;
  if (!group.settled) {
    group.waiting.push_back(item);
    return false;
  }
  const std::string path = group.path;
  const Store::Version version = group.version;
  if (group.seen >= attributes.st_nlink) groups_.erase(found);
  lock.unlock();
  link(item, version, path);
  return false;
}

void HardLinks::settle(const Item& item, const struct stat& attributes, const Store::Version* copied) {
  if (attributes.st_nlink < 2) return;
  const Store::Version version = copied != nullptr ? *copied : Store::Version();
  const std::string path =
      copied != nullptr ? item.destination_path().substr(join_path(top_path_, "").size()) : "";
  std::unique_lock lock(mutex_);
  const auto found = groups_.find({attributes.st_dev, attributes.st_ino});
  Group& group = found->second;
  group.settled = true;
  group.path = path;
  group.version = version;
  const std::vector<Item> waiting = std::exchange(group.waiting, {});
  if (group.seen >= attributes.st_nlink) groups_.erase(found);
  lock.unlock();
  for (const Item& other : waiting) link(other, version, path);
}

void HardLinks::link(const Item& item, const Store::Version& version, const std::string& path) const {
  if (!path.empty()) {
    if (S_ISREG(version.attributes.st_mode)) item.context().tally.done_bytes += version.attributes.st_size;
    copy_as_link(item, version, top_, path);
  } else if (!item.context().only_closed && !item.context().tally.cancelled) {
    item.fail("it is another name of a file that could not be copied");
  }
}

}  // namespace headpond::services
