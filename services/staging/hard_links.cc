#include "services/staging/hard_links.h"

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
  if (group.seen >= attributes.st_nlink) groups_.erase(found);
  lock.unlock();
  link(item, attributes, path);
  return false;
}

void HardLinks::settle(const Item& item, const struct stat& attributes, bool copied) {
  if (attributes.st_nlink < 2) return;
  const std::string path = copied ? item.destination_path().substr(join_path(top_path_, "").size()) : "";
  std::unique_lock lock(mutex_);
  const auto found = groups_.find({attributes.st_dev, attributes.st_ino});
  Group& group = found->second;
  group.settled = true;
  group.path = path;
  const std::vector<Item> waiting = std::exchange(group.waiting, {});
  if (group.seen >= attributes.st_nlink) groups_.erase(found);
  lock.unlock();
  for (const Item& other : waiting) link(other, attributes, path);
}

void HardLinks::link(const Item& item, const struct stat& attributes, const std::string& path) const {
  if (path.empty()) {
    item.fail("it is another name of a file that could not be copied");
  } else {
    copy_as_link(item, attributes.st_mode & S_IFMT, top_, path);
  }
}

}  // namespace headpond::services
