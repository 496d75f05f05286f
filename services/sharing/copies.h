// This node's part of the shared tree, in the terms of messages: inodes by GlobalId, names, and attributes.
#pragma once

#include <map>

#include "services/sharing/lease_terms.h"
#include "services/sharing/reserve.h"

namespace headpond::services {

using NameList = google::protobuf::RepeatedPtrField<leases::Name>;

// Any thread may use it, and keeps others off what it changes. What fails throws a LeaseRefusal.
class Copies {
 public:
  explicit Copies(fs::Volume& volume);

  fs::Volume& volume() const { return volume_; }
  fs::Session& session() const { return session_of(volume_); }
  Reserve& reserve() { return reserve_; }
  size_t count() const;

  fs::Node find(GlobalId id) const;  // Or kNone.
  Seat home_of(GlobalId id) const { return id == fs::kSharedRootId ? root_home_.load() : id.home(); }
  bool is_own(GlobalId id) const {
    return home_of(id) == fs::sharing_of(volume_).seat.get() && (id != fs::kSharedRootId || has_root_names_);
  }
  void set_root_home(Seat heir, bool has_root_names);  // See succession.h.
  void make_known(fs::Node node);
  fs::Status discard(fs::Node node, GlobalId id);

  leases::Name read_name(fs::Node directory, const std::string& name) const;
  void read_names(fs::Node directory, NameList& names) const;
  void put_name(fs::Node directory, const leases::Name& name);
  void withdraw(fs::Node directory, const std::string& name);
  void set_right(fs::Node directory, std::string_view name, Right right);
  void clear_rights();  // To all single names, which calls then ask for again.

  void read_attributes(fs::Node node, leases::Attributes& attributes) const;
  void put_attributes(fs::Node node, const leases::Attributes& attributes);

  // Gives the number of subdirectories whose entries are here.
  uint32_t read_summary(fs::Node directory, leases::Times& times) const;

  // What stands for a name that was lost. It has no home, so it can only be removed.
  static leases::Name lost_name(const std::string& name, uint8_t type, uint64_t serial);

 private:
  fs::Node find_locked(GlobalId id) const;
  fs::Node find_or_make(GlobalId id, uint8_t type);
  void drop_if_unused(fs::Node node);

  fs::Volume& volume_;
  const fs::Node root_;
  std::atomic<Seat> root_home_ = fs::kSharedRootId.home();
  std::atomic<bool> has_root_names_ = true;
  Reserve reserve_;
  mutable std::mutex mutex_;  // A copy is not freed between being found and getting an entry.
  std::map<GlobalId, fs::Node> copies_;
  std::mutex rights_mutex_;
};

}  // namespace headpond::services
