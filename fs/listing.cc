// Reading a directory. Positions 0 and 1 are "." and ".."; the rest are the names' hashes, in order.
#include <dirent.h>

#include "fs/index.h"
#include "fs/names.h"

namespace headpond::fs {
namespace {

constexpr uint64_t kFirstName = 2;
constexpr unsigned kDroppedBits = 2;  // So that positions are positive.
constexpr uint64_t position_of(uint64_t hash) { return kFirstName + (hash >> kDroppedBits); }
constexpr uint64_t kEnd = position_of(UINT64_MAX) + 1;

struct Copy {
  uint64_t position;
  InodeId inode;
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
      copy.inode = entry.inode.get();
      copy.type = entry.type;
      copy.length = entry.length;
      std::memcpy(copy.name, entry.name().data(), copy.length);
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

}  // namespace

Result<uint64_t> read_directory(Session& session, Node node, uint64_t position,
                                Callback<bool(const DirectoryEntry&)> take) {
  const Handle directory(session.volume(), node);
  const bool is_directory = S_ISDIR(unlocked_get(directory.inode->mode));  // Until alive() is asked.
  const bool removed = unlocked_get(directory.inode->links) == 0;
  const Node parent = directory.shadow->parent.get();
  if (!directory.alive()) return Error{ENOENT};
  if (!is_directory) return Error{ENOTDIR};
  if (removed) return Error{ENOENT};

  for (; position < kFirstName; ++position) {
    const InodeId id = id_of(position == 0 ? node : parent);
    if (!take({position == 0 ? "." : "..", raw(id), DT_DIR, position + 1})) return position;
  }
  Snapshot snapshot;
  for (; position < kEnd; position = snapshot.end) {
    if (take_snapshot(session, directory, position, snapshot) != 0) return kEnd;
    for (const Copy* copy : std::span(snapshot.order, snapshot.count)) {
      if (copy->position < position) continue;
      if (!take({{copy->name, copy->length}, raw(copy->inode), copy->type, copy->position + 1}))
        return position;
      position = copy->position + 1;
    }
  }
  return position;
}

}  // namespace headpond::fs
