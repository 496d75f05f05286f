// rename, with its checks in the order that Linux makes them.
#include <cstdio>

#include "fs/entry.h"
#include "fs/names.h"
#include "fs/os.h"

namespace headpond::fs {
namespace {

// Requires the tree lock, which keeps directories where they are, and their leases here.
Status refuse_within(Session& session, Handle directory, Node ancestor, Status refusal) {
  const Volume& volume = session.volume();
  for (uint64_t steps = 0; directory.node != ancestor; ++steps) {
    if (directory.node == volume.root()) return 0;
    if (const Status wanted = need_attributes(session, directory)) return wanted;
    directory = Handle(volume, directory.shadow->parent.get());
    // A lost node took part of a rename with it.
    if (!directory.alive() || steps > volume.size_bytes() / sizeof(Inode)) return EIO;
  }
  return refusal;
}

// Stages the words in which an entry's first line differs from `image`.
void stage_image(Transaction& transaction, Entry& entry, const Entry& image) {
  auto* words = reinterpret_cast<Shared<uint64_t>*>(&entry);
  for (size_t index = 0; index < sizeof(Entry) / sizeof(uint64_t); ++index) {
    uint64_t word;
    std::memcpy(&word, reinterpret_cast<const char*>(&image) + index * sizeof(word), sizeof(word));
    if (words[index].get() != word) transaction.set(words[index], word);
  }
}

class Rename {
 public:
  Rename(Session& session, const Credentials& who, const Leaf& from, const Leaf& to, unsigned flags)
      : session_(session),
        volume_(session.volume()),
        who_(who),
        from_leaf_(from),
        to_leaf_(to),
        flags_(flags) {}

  Status attempt() {
    if (const Status error = find_both()) return error;
    if (const Status error = check_ancestry()) return error;
    if (const Status error = check_slashes()) return error;
    if (to_.exists() && target_.node == source_.node) return 0;
    if (const Status busy = lock_inodes()) return busy;
    if (const Status error = check_rights()) return error;
    if (!exchange() && target_is_directory_) {
      if (const Status error = hold_empty(session_, target_)) return error;
      if (const Status wanted = need_all_names(session_, target_)) return wanted;
    }
    if (!to_.exists() && !to_.shares_bucket(from_)) {
      if (const Status error = to_.make_room(session_)) return error;
    }

    const Time now = os::now();
    Transaction transaction(session_);
    if (exchange()) {
      stage_swap(transaction, from_, target_);
      stage_swap(transaction, to_, source_);
      touch_changed(volume_, *target_.inode, now);
    } else if (const Status error = stage_move(transaction, now)) {
      return error;
    }
    if (source_is_directory_ || target_is_directory_) begin_change(volume_.header().tree_lock);
    if (from_links_change() != 0) transaction.add(from_.directory().inode->links, from_links_change());
    if (to_links_change() != 0) transaction.add(to_.directory().inode->links, to_links_change());
    touch_changed(volume_, *source_.inode, now);
    touch_directory(volume_, *from_.directory().inode, now);
    touch_directory(volume_, *to_.directory().inode, now);
    transaction.commit({Operation::kRename, source_.node, from_.directory().node, from_.name(),
                        to_.directory().node, to_.name()});
    return 0;
  }

 private:
  bool exchange() const { return (flags_ & RENAME_EXCHANGE) != 0; }
  bool crosses() const { return from_leaf_.directory.node != to_leaf_.directory.node; }

  Need need_of_target() const {
    return exchange()                   ? Need::kWriteIfPresent
           : flags_ == RENAME_NOREPLACE ? Need::kWriteIfAbsent
                                        : Need::kWrite;
  }

  // How many subdirectories each directory gains. If they are one, it all counts for `to`.
  int from_links_change() const {
    return crosses() ? int{exchange() && target_is_directory_} - int{source_is_directory_} : 0;
  }
  int to_links_change() const { return -from_links_change() - int{!exchange() && target_is_directory_}; }

  Status find_both() {
    from_.aim(volume_, from_leaf_.directory, from_leaf_.name);
    to_.aim(volume_, to_leaf_.directory, to_leaf_.name);
    if (const Status error = from_.acquire(session_)) return error;
    if (const Status error = need_name(session_, from_, Need::kWriteIfPresent)) return error;
    if (!from_.exists()) return ENOENT;
    if (const Status error = to_.acquire(session_)) return error;
    if (const Status error = need_name(session_, to_, need_of_target())) return error;
    source_ = from_.target(volume_);
    source_is_directory_ = source_.is_directory();
    if (to_.exists()) target_ = to_.target(volume_);
    target_is_directory_ = to_.exists() && target_.is_directory();

    if (to_.exists() && (flags_ & RENAME_NOREPLACE) != 0) return EEXIST;
    return exchange() && !to_.exists() ? ENOENT : 0;
  }

  Status check_slashes() const {
    const bool to_needs_no_slash = exchange() ? !target_is_directory_ : !source_is_directory_;
    return (to_leaf_.slash && to_needs_no_slash) || (from_leaf_.slash && !source_is_directory_) ? ENOTDIR : 0;
  }

  Status check_ancestry() {
    if (!source_is_directory_ && !target_is_directory_) return 0;
    if (const Status busy = try_lock(session_, volume_.header().tree_lock)) return busy;
    if (!crosses()) return 0;
    if (source_is_directory_) {
      if (const Status error = refuse_within(session_, to_.directory(), source_.node, EINVAL)) return error;
    }
    if (!target_is_directory_) return 0;
    return refuse_within(session_, from_.directory(), target_.node, exchange() ? EINVAL : ENOTEMPTY);
  }

  Status lock_inodes() {
    Status busy = try_lock(session_, source_.shadow->lock);
    if (busy == 0 && to_.exists()) busy = try_lock(session_, target_.shadow->lock);
    if (busy == 0) busy = need_to_unname(session_, source_);
    if (busy == 0 && to_.exists()) busy = need_to_unname(session_, target_);
    if (busy == 0 && from_links_change() != 0) busy = try_lock(session_, from_.directory().shadow->lock);
    if (busy == 0 && to_links_change() != 0) busy = try_lock(session_, to_.directory().shadow->lock);
    return busy;
  }

  Status check_rights() const {
    if (const Status error = may_remove(volume_, who_, from_.directory(), source_, source_is_directory_))
      return error;
    const bool expect_directory = exchange() ? target_is_directory_ : source_is_directory_;
    if (const Status error = to_.exists()
                                 ? may_remove(volume_, who_, to_.directory(), target_, expect_directory)
                                 : may_add(volume_, who_, to_.directory())) {
      return error;
    }
    if (!crosses()) return 0;
    // A directory that moves has its ".." changed.
    if (source_is_directory_ && !permits(who_, *source_.inode, W_OK)) return EACCES;
    return exchange() && target_is_directory_ && !permits(who_, *target_.inode, W_OK) ? EACCES : 0;
  }

  static void stage_whereabouts(Transaction& transaction, const Handle& file, const LockedName& name,
                                Offset entry) {
    begin_change(file.shadow->lock);
    transaction.set(file.shadow->entry, entry);
    transaction.set(file.shadow->parent, name.directory().node);
  }

  // Gives an existing name to another file.
  void stage_swap(Transaction& transaction, LockedName& name, const Handle& file) {
    Entry& entry = volume_.at<Entry>(name.entry());
    Entry image;
    std::memcpy(static_cast<void*>(&image), &entry, sizeof(image));
    image.inode.set(file.id());
    image.type = file.inode->mode.get() >> 12;
    stage_image(transaction, entry, image);
    name.stage_set(transaction, name.entry(), file.id());
    stage_whereabouts(transaction, file, name, name.entry());
  }

  // Short names change in place, which needs no room in the pool.
  Result<Offset> stage_new_name(Transaction& transaction) {
    Entry& entry = volume_.at<Entry>(from_.entry());
    const Class of = entry_class(from_.name().size());
    if (of != Class::kEntry64 || entry_class(to_.name().size()) != of) {
      transaction.set(entry.inode, InodeId::kNone);
      transaction.retire(from_.entry(), of);
      return stage_entry(transaction, to_, source_);
    }
    Entry image;
    std::memcpy(static_cast<void*>(&image), &entry, sizeof(image));
    image.parent.set(to_.directory().id());
    image.length = to_.name().size();
    std::memcpy(image.name_bytes(), to_.name().data(), image.length);
    stage_image(transaction, entry, image);
    return from_.entry();
  }

  Status stage_move(Transaction& transaction, Time now) {
    const Result<Offset> entry = stage_new_name(transaction);
    if (!entry) return entry.error();
    if (to_.exists()) stage_unlink(transaction, to_, target_, now);
    if (!to_.exists() && to_.shares_bucket(from_)) {
      to_.take_over(from_);
    } else {
      from_.stage_remove(transaction);
    }
    to_.stage_set(transaction, *entry, source_.id());
    stage_whereabouts(transaction, source_, to_, *entry);
    return 0;
  }

  Session& session_;
  Volume& volume_;
  const Credentials& who_;
  const Leaf& from_leaf_;
  const Leaf& to_leaf_;
  const unsigned flags_;

  LockedName from_, to_;
  Handle source_{}, target_{};
  bool source_is_directory_ = false;
  bool target_is_directory_ = false;
};

}  // namespace

Status rename(Session& session, const Credentials& who, Path& from, Path& to, unsigned flags) {
  if (flags != 0 && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE) return EINVAL;
  Leaf from_leaf;
  Leaf to_leaf;
  if (const Status error = walk_to_leaf(session, who, from, from_leaf)) return error;
  if (const Status error = walk_to_leaf(session, who, to, to_leaf)) return error;
  if (from_leaf.kind != Leaf::kName) return EBUSY;
  if (to_leaf.kind != Leaf::kName) return flags == RENAME_NOREPLACE ? EEXIST : EBUSY;
  if (has_shared_tree(session.volume())) [[unlikely]] {
    if (is_shared(from_leaf.directory) != is_shared(to_leaf.directory) && from_leaf.directory.alive() &&
        to_leaf.directory.alive()) {
      return EXDEV;
    }
    if (is_reserved(session, from_leaf.directory.node, from_leaf.name) ||
        is_reserved(session, to_leaf.directory.node, to_leaf.name)) {
      return EBUSY;
    }
  }
  Rename rename(session, who, from_leaf, to_leaf, flags);
  return until_done(session, [&] { return rename.attempt(); });
}

}  // namespace headpond::fs
