// An item's copy under a hidden name, which it has until it is complete.
#pragma once

#include "services/staging/item.h"

namespace headpond::services {

// ".headpond-*.part". Transfers leave such names out.
std::string hidden_name(const std::string& seed);
bool is_hidden_name(std::string_view name);

// Transfers that copy to one place at the same time get different drafts. A retry gets the same, and so finds
// what a killed daemon left.
class Draft {
 public:
  explicit Draft(const Item& item);  // The item must outlast it.
  Draft(const Draft&) = delete;
  ~Draft();  // Removes what `make` made, unless it was published or kept.

  const std::string& name() const { return name_; }

  // Calls `create` with the name, and again after removing what was in the way.
  Status make(fs::Callback<Status(const std::string&)> create);
  void keep() { exists_ = false; }

  // The source is about to be read again. Of two drafts, the one that was read later prevails.
  void renew();

  // Gives the draft the item's name, in place of a file, a link, or something of its own type. Counts the
  // item as delivered or as failed.
  bool publish(const Store::Version& version);

 private:
  struct Rivals;

  bool replace(const Store::Version& version);

  const Item& item_;
  const uint64_t key_;
  Rivals* rivals_;
  unsigned number_ = 0;
  uint64_t serial_ = 0;
  std::string name_;
  bool exists_ = false;
};

// Copies a symbolic link, FIFO, socket or device. Returns whether it did.
bool copy_special(const Item& item, const Store::Version& version);

// Makes the item a hard link to `path`, which is relative to `top` and is a copy of that version.
void copy_as_link(const Item& item, const Store::Version& version, Store::Handle top,
                  const std::string& path);

}  // namespace headpond::services
