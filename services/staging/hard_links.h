// Keeps files that have several names in the source as one file in the destination.
#pragma once

#include <map>

#include "services/staging/item.h"

namespace headpond::services {

// Any thread may use it. It remembers a file only until all of its names have been seen.
class HardLinks {
 public:
  HardLinks(Store::Handle top, std::string top_path) : top_(top), top_path_(std::move(top_path)) {}

  // True if the item is the first name of its file: the caller copies it, then calls settle.
  // Otherwise the item is linked to that copy, now or once there is one.
  bool claim(const Item& item, const struct stat& attributes);
  void settle(const Item& item, const struct stat& attributes, const Store::Version* copied);

 private:
  struct Group {
    bool settled = false;
    std::string path;  // Of the copy, from the top. Empty if there is none.
    Store::Version version;
    nlink_t seen = 0;
    std::vector<Item> waiting;
  };

  void link(const Item& item, const Store::Version& version, const std::string& path) const;

  const Store::Handle top_;
  const std::string top_path_;
  std::mutex mutex_;
  std::map<std::pair<dev_t, ino_t>, Group> groups_;
};

}  // namespace headpond::services
