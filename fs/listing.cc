// Reading a directory. Positions 0 and 1 are "." and ".."; the rest are the names' hashes, in order.
#include <dirent.h>

#include "fs/names.h"
#include "fs/shared_names.h"

namespace headpond::fs {
namespace {

constexpr uint64_t kFirstName = 2;
constexpr unsigned kDroppedBits = 2;  // So that positions are positive.
constexpr uint64_t position_of(uint64_t hash) { return kFirstName + (hash >> kDroppedBits); }
constexpr uint64_t kEnd = position_of(UINT64_MAX) + 1;

struct Copy {
  uint64_t position;
  uint64_t number;
  uint8_t type;
  uint8_t length;
  char name[kMaxNameBytes];
};

// One bucket as it was at one moment, in order.
struct Snapshot {
  Copy copies[Bucket::kItems];
  const Copy* order[Bucket::kItems];
  unsigned count;
  uint64_t end;
};

Status take_snapshot(Session& session, const Handle& directory, uint64_t position, Snapshot& snapshot) {
  const Volume& volume = session.volume();
  BucketView view;
  do {
    const uint64_t hash = (position - kFirstName) << kDroppedBits;
    if (const Status error = view_bucket(session, directory, hash, view)) return error;
    const UnlockedRead unlocked;  // Until the view's check is asked.
    for (unsigned index = 0; index < view.count; ++index)
      __builtin_prefetch(&volume.at<Entry>(view.entries[index]));
    for (unsigned index = 0; index < view.count; ++index) {
      const Entry& entry = volume.at<Entry>(view.entries[index]);
      Copy& copy = snapshot.copies[index];
      copy.number = raw(entry.inode.get());
      copy.type = entry.type;
      copy.length = entry.length;
      std::memcpy(copy.name, entry.name().data(), copy.length);
    }
    if (is_shared(directory) && view.check.valid()) [[unlikely]] {
      for (Copy& copy : std::span(snapshot.copies, view.count))
        copy.number = global_number(volume, InodeId{copy.number});
    }
  } while (!view.check.valid());

  snapshot.count = view.count;
  snapshot.end = position_of(view.last_hash) + 1;
  for (unsigned index = 0; index < view.count; ++index) {
    Copy& copy = snapshot.copies[index];
    copy.position = position_of(hash_name(volume, {copy.name, copy.length}));
    unsigned place = index;
    for (; place > 0 && snapshot.order[place - 1]->position > copy.position; --place) {
      snapshot.order[place] = snapshot.order[place - 1];
    }
    snapshot.order[place] = &copy;
  }
  return 0;
}

[[gnu::noinline]] Status take_leased_snapshot(Asker& asker, Session& session, const Handle& directory,
                                              uint64_t position, Snapshot& snapshot) {
  return read_leased(asker, session, [&] {
    if (has_any(directory, Shadow::kLacksListing) && !session.sees_own_copy() &&
        unlocked_get(directory.inode->links) != 0) {
      return want_lease(session, Lease::kNames, directory.node, Need::kRead);
    }
    return take_snapshot(session, directory, position, snapshot);
  });
}

}  // namespace

Result<uint64_t> read_directory(Session& session, Node node, uint64_t position,
                                Callback<bool(const DirectoryEntry&)> take) {
  const Handle directory(session.volume(), node);
  Asker asker(session);
  const bool shared = is_shared(directory);
  if (shared) {
    if (const Status error = read_leased(asker, session, [&] { return need_attributes(session, directory); }))
      return Error{error};
  }
  const uint64_t start = position;
  const bool is_directory = S_ISDIR(unlocked_get(directory.inode->mode));  // Until alive() is asked.
  const bool removed = unlocked_get(directory.inode->links) == 0;
  const Node parent = directory.shadow->parent.get();
  if (!directory.alive()) return Error{ENOENT};
  if (!is_directory) return Error{ENOTDIR};
  if (removed) return Error{ENOENT};

  for (; position < kFirstName; ++position) {
    const InodeId id = id_of(position == 0 ? node : parent);
    const uint64_t number = shared ? global_number(session.volume(), id) : raw(id);
    if (!take({position == 0 ? "." : "..", number, DT_DIR, position + 1})) return position;
  }
  Snapshot snapshot;
  bool has_taken = position != start;
  for (; position < kEnd; position = snapshot.end) {
    const Status error = shared ? take_leased_snapshot(asker, session, directory, position, snapshot)
                                : take_snapshot(session, directory, position, snapshot);
    if (error == ENOENT) return kEnd;
    if (error != 0) return has_taken ? Result(position) : Error{error};
    for (const Copy* copy : std::span(snapshot.order, snapshot.count)) {
      if (copy->position < position || is_reserved(session, node, {copy->name, copy->length})) continue;
      if (!take({{copy->name, copy->length}, copy->number, copy->type, copy->position + 1})) return position;
      position = copy->position + 1;
      has_taken = true;
    }
  }
  return position;
}

}  // namespace headpond::fs
