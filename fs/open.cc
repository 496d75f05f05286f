// open, in its three forms: of what exists, of what may have to be made, and of a new file with no name.
#include <dirent.h>

#include "fs/description.h"
#include "fs/entry.h"
#include "fs/open_file.h"
#include "fs/os.h"

namespace headpond::fs {
namespace {

#ifdef __x86_64__
constexpr int kLargeFile = 0100000;  // The kernel's O_LARGEFILE, which libc defines as 0.
#else
constexpr int kLargeFile = 0400000;
#endif
constexpr int kTemporary = O_TMPFILE & ~O_DIRECTORY;
constexpr int kPathFlags = O_PATH | O_DIRECTORY | O_NOFOLLOW;
constexpr int kKeptFlags =
    O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC | O_ASYNC | O_DIRECT | O_NOATIME | O_TMPFILE | kPathFlags;

// The name was changed while we looked at it.
constexpr Status kWalkAgain = 1003;

class Opener {
 public:
  Opener(Session& session, const Credentials& who, Holder holder, Path& path, int flags, mode_t mode)
      : session_(session),
        who_(who),
        holder_(holder),
        path_(path),
        flags_(flags),
        mode_(S_IFREG | (mode & 07777)) {}

  Result<Description> run() {
    Status status = kWalkAgain;
    while (status == kWalkAgain)
      status = has(kTemporary) ? open_nameless() : has(O_CREAT) ? open_or_create() : open_found();
    if (status != 0) return Error{status};
    return description_;
  }

 private:
  bool has(int flag) const { return (flags_ & flag) != 0; }
  Follow follow() const { return has(O_NOFOLLOW) ? Follow::kNo : Follow::kYes; }

  Status describe(Transaction& transaction, const Handle& file, Offset entry) {
    const int kept = (flags_ & kKeptFlags) | (has(O_PATH) ? 0 : kLargeFile);
    const Result<Description> staged = stage_description(transaction, who_, holder_, file, entry, kept);
    if (staged) description_ = *staged;
    return staged.error();
  }

  Status may_open(const Inode& inode) const {
    const mode_t mode = inode.mode.get();
    if (has(O_CREAT) && S_ISDIR(mode)) return EISDIR;
    if (has(O_DIRECTORY) && !S_ISDIR(mode)) return ENOTDIR;
    if (has(O_PATH)) return 0;
    if (S_ISLNK(mode)) return ELOOP;
    const int access = flags_ & O_ACCMODE;
    const int wanted = (access != O_WRONLY ? R_OK : 0) | (access != O_RDONLY || has(O_TRUNC) ? W_OK : 0);
    if (S_ISDIR(mode) && (wanted & W_OK) != 0) return EISDIR;
    if (S_ISREG(mode) && (wanted & W_OK) != 0 && session_.volume().read_only()) return EROFS;
    if (!permits(who_, inode, wanted)) return EACCES;
    if (has(O_NOATIME) && !acts_as_owner(who_, inode)) return EPERM;
    if (has(O_DIRECT) && S_ISDIR(mode)) return EINVAL;
    return S_ISREG(mode) || S_ISDIR(mode) ? 0 : kSpecialFile;
  }

  Status open_existing(const Found& found) {
    const Status status = with_inode(session_, found.node, [&](const Handle& file) {
      if (const Status wanted = need_attributes(session_, file)) return wanted;
      if (const Status error = may_open(*file.inode)) return error;
      Transaction transaction(session_);
      if (const Status error = describe(transaction, file, found.entry)) return error;
      transaction.commit();
      return 0;
    });
    if (status != 0) return status == ENOENT ? kWalkAgain : status;
    if (!has(O_TRUNC)) return 0;
    const Status error = resize(session_, Handle(session_.volume(), found.node), 0, who_.privileged);
    if (error != 0) release(session_, description_, holder_);
    return error;
  }

  Status open_found() {
    const Result<Found> found = find(session_, who_, path_, follow());
    return found ? open_existing(*found) : found.error();
  }

  // Leaves `found` as it is if it made the file.
  Status create_unless_present(const Leaf& leaf, Found& found) {
    LockedName name;
    if (const Status error = lock_leaf(session_, leaf, name, Need::kWriteIfAbsent)) return error;
    if (name.exists()) {
      found = {name.target(session_.volume()).node, name.entry(),
               session_.volume().at<Entry>(name.entry()).type};
      return has(O_EXCL) ? EEXIST : 0;
    }
    if (const Status error = prepare_create(session_, who_, name, mode_)) return error;
    Transaction transaction(session_);
    const Result<Handle> file = stage_create(transaction, who_, name, {mode_});
    if (!file) return file.error();
    if (const Status error = describe(transaction, *file, Offset::kNone)) return error;
    transaction.commit({Operation::kCreate, file->node, leaf.directory.node, leaf.name});
    return 0;
  }

  Status open_or_create() {
    Leaf leaf;
    if (const Status error = walk_to_leaf(session_, who_, path_, leaf)) return error;
    if (leaf.kind != Leaf::kName) return has(O_EXCL) ? EEXIST : open_found();
    if (leaf.slash) return EISDIR;
    Found found{};
    const Status status = until_done(session_, [&] { return create_unless_present(leaf, found); });
    if (status != 0 || found.node == Node::kNone) return status;
    if (found.type != DT_LNK || follow() == Follow::kNo) return open_existing(found);
    const Status error = follow_link(session_, who_, path_, found.node);
    return error != 0 ? error : kWalkAgain;
  }

  Status open_nameless() {
    const Result<Found> found = find(session_, who_, path_, follow());
    if (!found) return found.error();
    if (found->type != DT_DIR) return ENOTDIR;
    return with_inode(session_, found->node, [&](const Handle& directory) {
      if (const Status wanted = need_attributes(session_, directory)) return wanted;
      if (const Status error = may_add(session_.volume(), who_, directory)) return error;
      Transaction transaction(session_);
      const Result<Handle> file =
          stage_birth(transaction, who_, directory, {.mode = mode_, .nameless = true}, os::now());
      if (!file) return file.error();
      if (!has(O_EXCL)) file->shadow->flags.set(file->shadow->flags.get() | Shadow::kLinkable);
      if (const Status error = describe(transaction, *file, Offset::kNone)) return error;
      transaction.commit({Operation::kCreate, file->node});
      return 0;
    });
  }

  Session& session_;
  const Credentials& who_;
  const Holder holder_;
  Path& path_;
  const int flags_;
  const mode_t mode_;
  Description description_ = Description::kNone;
};

}  // namespace

Result<Description> open(Session& session, const Credentials& who, Holder holder, Path& path, int flags,
                         mode_t mode) {
  if ((flags & O_PATH) != 0) flags &= kPathFlags;
  if ((flags & O_CREAT) != 0 && (flags & O_DIRECTORY) != 0) return Error{EINVAL};
  if ((flags & kTemporary) != 0 && ((flags & O_DIRECTORY) == 0 || (flags & O_ACCMODE) == O_RDONLY)) {
    return Error{EINVAL};
  }
  return Opener(session, who, holder, path, flags, mode).run();
}

}  // namespace headpond::fs
