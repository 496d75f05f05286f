// What calls on names check in the shared tree. Outside it each check is one test of an inode's flags.
#pragma once

#include "fs/sharing.h"
#include "fs/walk.h"

namespace headpond::fs {

inline constexpr uint64_t kSharedRootNumber = uint64_t{1} << GlobalId::kSeatShift;

// Of an inode in the shared tree.
inline uint64_t global_number(const Volume& volume, InodeId id) {
  const uint64_t number = volume.inode(id).global_number.get();
  if (number == 0) return raw(id);
  const uint64_t seat = raw(sharing_of(volume).seat.get());
  return number == Inode::kMadeHere ? seat << GlobalId::kSeatShift | raw(id) : number;
}
inline bool is_at_home(const Volume& volume, const Handle& file) {
  const SharingState& state = sharing_of(volume);
  if (file.node == state.root.get() && state.root_heir.get() == state.seat.get()) return true;
  return GlobalId{global_number(volume, file.id())}.home() == state.seat.get();
}

// The tables of rights to single names. That of rights is only a cache of what the daemon knows. A
// directory's home has every name whose mark is clear.
class NameTables {
 public:
  static constexpr unsigned kWays = 4;

  NameTables(const Volume& volume, Node directory, std::string_view name);

  Right right() const;
  void set_right(Right right) const;  // One thread at a time.
  uint64_t mark_index() const { return (key_ >> 32) % slots_; }
  Shared<uint8_t>& mark() const { return marks_of(volume_)[mark_index()]; }

  static std::span<Shared<uint64_t>> rights_of(const Volume& volume);
  static std::span<Shared<uint8_t>> marks_of(const Volume& volume);

 private:
  std::span<Shared<uint64_t>, kWays> ways() const;

  const Volume& volume_;
  uint64_t slots_;
  uint64_t key_;  // Its low two bits are clear.
};

Right right_to_name(const Volume& volume, const Handle& directory, std::string_view name);

// Whether that right is enough, for a name that has an entry here or not.
constexpr bool meets(Right right, Need need, bool exists) {
  if (right == Right::kWrite) return true;
  if (exists) return need == Need::kRead || need == Need::kWriteIfAbsent;
  return right == Right::kRead && (need == Need::kRead || need == Need::kWriteIfPresent);
}

// A copy that has never had its attributes is freed when its name is recalled, though the file goes on.
inline bool outlasts_recalls(const Handle& file) {
  const uint32_t flags = file.shadow->flags.get() & (Shadow::kLacksAttributes | Shadow::kKnown);
  return flags != Shadow::kLacksAttributes && file.alive();
}

// For a lookup in a shared directory that found nothing, or such a copy. What it gives outlasts recalls.
[[gnu::cold]] Result<Found> lookup_leased(Session& session, const Handle& directory, std::string_view name);

// The rest gives 0, kWanted or an error.

[[gnu::cold]] Status need_leased_name(Session& session, const LockedName& name, Need need);
inline Status need_name(Session& session, const LockedName& name, Need need) {
  constexpr uint32_t kLacks = Shadow::kLacksAttributes | Shadow::kLacksNameChanges | Shadow::kHasLentNames;
  return has_any(name.directory(), kLacks) ? need_leased_name(session, name, need) : 0;
}

// Both require the lock of an inode that is to lose a name, and the second its hold_empty.
inline Status need_to_unname(Session& session, const Handle& file) {
  return has_any(file, Shadow::kLacksAttributeChanges) && !has_any(file, Shadow::kLost)
             ? want_lease(session, Lease::kAttributes, file.node, Need::kToRemove)
             : 0;
}
inline Status need_all_names(Session& session, const Handle& directory) {
  return has_any(directory, Shadow::kLacksNameChanges | Shadow::kHasLentNames) &&
                 !has_any(directory, Shadow::kLost)
             ? want_lease(session, Lease::kNames, directory.node, Need::kToRemove)
             : 0;
}

// One of the daemon's own names in the volume's root, which programs neither list nor remove.
inline bool is_reserved(Session& session, Node directory, std::string_view name) {
  return has_shared_tree(session.volume()) && directory == session.volume().root() &&
         (name == kSharedRootName || name.starts_with(kLeaseFileName)) && !session.sees_own_copy();
}

}  // namespace headpond::fs
