#include "fs/description.h"

#include "fs/mapping.h"
#include "fs/open_file.h"
#include "fs/os.h"
#include "fs/shared_contents.h"

namespace headpond::fs {
namespace {

constexpr int kSettableFlags = O_APPEND | O_NONBLOCK | O_DIRECT | O_NOATIME;

void start_reference(Reference& reference, Holder holder, uint32_t pins, Line next) {
  reference.holder.set(holder);
  reference.count.set(1);
  reference.pins.set(pins);
  reference.next.set(next);
}

Reference* reference_of(const Volume& volume, OpenFile& record, Holder holder) {
  return find_reference(volume, record,
                        [holder](const Reference& one) { return one.holder.get() == holder; });
}

bool is_record(const Volume& volume, Description description) {
  const Offset offset = volume.offset_of(line_of(description));
  if (offset < volume.layout().heap || offset >= volume.layout().chunks) return false;
  return (volume.backing(raw(offset) / kChunkBytes).get() & kBacked) != 0 &&
         volume.block_class(raw(offset) / kBlockBytes).get() == Class::kDescription;
}

Status add_reference(Session& session, Description description, Holder holder, uint32_t pins) {
  Volume& volume = session.volume();
  if (!is_record(volume, description)) return EBADF;
  OpenFile& record = record_of(volume, description);
  if (record.self.get() != description) return EBADF;
  const Status status = with_inode(session, record.node.get(), [&](const Handle& file) {
    if (record.self.get() != description) return EBADF;
    Transaction transaction(session);
    if (Reference* own = reference_of(volume, record, holder)) {
      transaction.add(own->count, 1);
      transaction.add(own->pins, pins);
    } else {
      const Offset offset = transaction.allocate(Class::kRecord);
      if (offset == Offset::kNone) return ENOSPC;
      start_reference(volume.at<Reference>(offset), holder, pins, record.first.next.get());
      transaction.set(record.first.next, volume.line_at(offset));
    }
    if (file.shadow->pins.get() == 0) file.shadow->flags.set(file.shadow->flags.get() & ~Shadow::kMapped);
    transaction.add(file.shadow->pins, pins);
    transaction.commit();
    return 0;
  });
  return status == ENOENT ? EBADF : status == ENOSPC ? ENFILE : status;
}

// Requires the inode's lock. The description ends, and with its last one an inode that has no name.
void stage_close(Transaction& transaction, const Handle& file, OpenFile& record) {
  const Volume& volume = transaction.volume();
  transaction.set(record.self, Description::kNone);
  if (Shared<Offset>& spare = transaction.session().slot().spare_record; spare.get() == Offset::kNone) {
    transaction.set(spare, volume.offset_of(&record));
  } else {
    transaction.retire(volume.offset_of(&record), Class::kDescription);
  }
  transaction.add(file.shadow->opens, -1);
  if (file.shadow->opens.get() > 1) return;
  if (is_known(file)) [[unlikely]] {
    if (file.inode->links.get() == 0 || has_any(file, Shadow::kWatched)) notify(volume, file.node);
    return;
  }
  if (file.inode->links.get() != 0) return;
  if (const Offset name = file.shadow->entry.get(); name != Offset::kNone) {
    transaction.retire(name, entry_class(volume.at<Entry>(name).length));
  }
  stage_death(transaction, file);
}

// Requires the inode's lock.
void drop(Session& session, const Handle& file, OpenFile& record, Reference& own, uint32_t count,
          uint32_t pins) {
  const Volume& volume = session.volume();
  const bool leaves = own.count.get() == count;
  const bool last = leaves && find_reference(volume, record, [&](const Reference& other) {
                                return &other != &own;
                              }) == nullptr;
  if (last && file.shadow->file_locks.get() != Line::kNone) {
    remove_file_locks(session, file, [&](const LockRecord& lock) {
      return file.shadow->opens.get() == 1 ||
             (lock.holder == Holder::kNone && lock.owner == raw(record.self.get()));
    });
  }

  if (is_known(file) && (leaves || pins != 0) && Opened(volume, record.self.get()).writable()) [[unlikely]] {
    publish_on_close(session, file);
  }

  Transaction transaction(session);
  if (pins != 0) transaction.add(file.shadow->pins, -int64_t{pins});
  if (leaves && &own != &record.first) {
    const Line line = volume.line_at(volume.offset_of(&own));
    Reference* before = &record.first;
    while (before->next.get() != line) before = &volume.at<Reference>(before->next.get());
    transaction.set(before->next, own.next.get());
    transaction.retire(line, Class::kRecord);
  } else if (!last) {
    transaction.add(own.count, -int64_t{count});
    transaction.add(own.pins, -int64_t{pins});
  }
  if (last) stage_close(transaction, file, record);
  transaction.commit();
}

void drop_one(Session& session, Description description, Holder holder, uint32_t pins) {
  OpenFile& record = record_of(session.volume(), description);
  with_inode(session, record.node.get(), [&](const Handle& file) {
    Reference* own =
        record.self.get() == description ? reference_of(session.volume(), record, holder) : nullptr;
    if (own != nullptr && own->pins.get() >= pins) drop(session, file, record, *own, 1, pins);
    return 0;
  });
}

}  // namespace

Result<Description> stage_description(Transaction& transaction, const Credentials& who, Holder holder,
                                      const Handle& file, Offset entry, int flags) {
  Volume& volume = transaction.volume();
  Shared<Offset>& spare = transaction.session().slot().spare_record;
  const Offset offset =
      spare.get() != Offset::kNone ? spare.get() : transaction.allocate(Class::kDescription);
  if (offset == Offset::kNone) return Error{ENFILE};
  transaction.set(spare, Offset::kNone);
  OpenFile& record = volume.at<OpenFile>(offset);
  record.lives.set(record.lives.get() + 1);
  record.node.set(file.node);
  record.offset.set(0);
  record.entry.set(entry);
  record.flags.set(flags);
  record.type.set(file.inode->mode.get() & S_IFMT);
  record.privileged.set(who.privileged ? 1 : 0);
  start_reference(record.first, holder, 0, Line::kNone);
  const Description description{uint64_t{record.lives.get()} << 32 | raw(volume.line_at(offset))};
  transaction.set(record.self, description);
  transaction.add(file.shadow->opens, 1);
  count(transaction.session().slot().opens);
  return description;
}

void drop_ended_references(Session& session, OpenFile& record, Callback<bool(Holder)> ended) {
  const Description description = record.self.get();
  if (description == Description::kNone) return;
  if (record.first.next.get() == Line::kNone && record.first.count.get() != 0 &&
      !ended(record.first.holder.get())) {
    return;
  }
  const Node node = record.node.get();
  with_inode(session, node, [&](const Handle& file) {
    while (record.self.get() == description) {
      Reference* left = find_reference(session.volume(), record,
                                       [&](const Reference& one) { return ended(one.holder.get()); });
      if (left == nullptr) break;
      remove_file_locks(session, file,
                        [&](const LockRecord& lock) { return lock.holder == left->holder.get(); });
      if (left->pins.get() != 0 && Opened(session.volume(), description).writable()) {
        // It never said whether it stored to its mapping, and once the pin is gone sync() would not look.
        touch_modified(session.volume(), *file.inode, os::now());
        flush_mapped(session, file, 0, file.inode->size.get());
      }
      drop(session, file, record, *left, left->count.get(), left->pins.get());
    }
    return 0;
  });
  trim_overhang(session, Handle(session.volume(), node));
}

Status retain(Session& session, Description description, Holder holder) {
  return add_reference(session, description, holder, 0);
}

void release(Session& session, Description description, Holder holder) {
  drop_one(session, description, holder, 0);
}

Status pin(Session& session, Description description, Holder holder) {
  return add_reference(session, description, holder, 1);
}

void unpin(Session& session, Description description, Holder holder) {
  const Handle file(session.volume(), node_of(session, description));
  drop_one(session, description, holder, 1);
  trim_overhang(session, file);
}

Node node_of(Session& session, Description description) {
  return record_of(session.volume(), description).node.get();
}

mode_t type_of(Session& session, Description description) {
  return record_of(session.volume(), description).type.get();
}

int flags_of(Session& session, Description description) {
  return static_cast<int>(record_of(session.volume(), description).flags.get());
}

void set_flags(Session& session, Description description, int flags) {
  Shared<uint32_t>& own = record_of(session.volume(), description).flags;
  own.set((own.get() & ~kSettableFlags) | (flags & kSettableFlags));
}

uint64_t offset_of(Session& session, Description description) {
  return record_of(session.volume(), description).offset.get();
}

void set_offset(Session& session, Description description, uint64_t offset) {
  record_of(session.volume(), description).offset.set(offset);
}

}  // namespace headpond::fs
