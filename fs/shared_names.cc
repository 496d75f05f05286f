#include "fs/shared_names.h"

namespace headpond::fs {
namespace {

constexpr uint64_t kRightMask = 3;

}  // namespace

NameTables::NameTables(const Volume& volume, Node directory, std::string_view name)
    : volume_(volume), slots_(name_slots(volume.size_bytes())) {
  const uint64_t parts[] = {raw(directory), hash_name(volume, name)};
  key_ = hash_name(volume, {reinterpret_cast<const char*>(parts), sizeof(parts)}) & ~kRightMask;
}

std::span<Shared<uint64_t>, NameTables::kWays> NameTables::ways() const {
  static_assert(kWays == kRightMask + 1);
  return rights_of(volume_).subspan(key_ % slots_).first<kWays>();
}

std::span<Shared<uint64_t>> NameTables::rights_of(const Volume& volume) {
  return {&volume.at<Shared<uint64_t>>(volume.layout().sharing + sizeof(SharingState)),
          name_slots(volume.size_bytes())};
}

std::span<Shared<uint8_t>> NameTables::marks_of(const Volume& volume) {
  const uint64_t slots = name_slots(volume.size_bytes());
  const Offset marks = volume.layout().sharing + sizeof(SharingState) + slots * sizeof(uint64_t);
  return {&volume.at<Shared<uint8_t>>(marks), slots};
}

Right NameTables::right() const {
  for (const Shared<uint64_t>& way : ways()) {
    if (const uint64_t word = way.get(); (word & ~kRightMask) == key_) return Right(word & kRightMask);
  }
  return Right::kNone;
}

// The newest is first, so the two names of a rename never push each other out.
void NameTables::set_right(Right right) const {
  const auto own = ways();
  for (Shared<uint64_t>& way : own) {
    if ((way.get() & ~kRightMask) == key_) way.set(0);
  }
  if (right == Right::kNone) return;
  unsigned free = 0;
  while (free < kWays - 1 && own[free].get() != 0) ++free;
  for (; free > 0; --free) own[free].set(own[free - 1].get());
  own[0].set(key_ | raw(right));
}

Right right_to_name(const Volume& volume, const Handle& directory, std::string_view name) {
  const uint32_t flags = directory.shadow->flags.get();
  const Right to_all = (flags & Shadow::kLacksNameChanges) == 0 ? Right::kWrite
                       : (flags & Shadow::kLacksNames) == 0     ? Right::kRead
                                                                : Right::kNone;
  if ((flags & Shadow::kHasLentNames) != 0) {
    const NameTables tables(volume, directory.node, name);
    return tables.mark().get() == 0 ? to_all : std::min(to_all, tables.right());
  }
  if (to_all == Right::kWrite || is_at_home(volume, directory)) return to_all;
  return std::max(to_all, NameTables(volume, directory.node, name).right());
}

Result<Found> lookup_leased(Session& session, const Handle& directory, std::string_view name) {
  Found found{};
  const Status status = read_leased(session, [&] {
    for (;;) {
      const Right right = right_to_name(session.volume(), directory, name);
      const Result<Found> here = lookup(session, directory, name);
      if (!here) {
        const bool is_absent =
            right != Right::kNone || unlocked_get(directory.inode->links) == 0 || !directory.alive();
        return is_absent ? here.error()
                         : want_lease(session, Lease::kName, directory.node, Need::kRead, name);
      }
      found = *here;
      const Handle file(session.volume(), found.node);
      const Status wanted = outlasts_recalls(file) ? 0 : need_attributes(session, file);
      if (file.alive()) return wanted;
    }
  });
  if (status == 0) return found;
  const SharingState& state = sharing_of(session.volume());
  const bool may_be_lost = directory.node == state.root.get() && state.root_heir.get() != Seat::kNone;
  return Error{status == ENOENT && may_be_lost ? EIO : status};
}

// The name's right comes first: while it lasts, nobody can remove the directory.
Status need_leased_name(Session& session, const LockedName& name, Need need) {
  const Handle& directory = name.directory();
  if (!meets(right_to_name(session.volume(), directory, name.name()), need, name.exists()))
    return want_lease(session, Lease::kName, directory.node, need, name.name());
  if (const Status wanted = need_attributes(session, directory)) return wanted;
  return unlocked_get(directory.inode->links) == 0 ? ENOENT : 0;
}

}  // namespace headpond::fs
