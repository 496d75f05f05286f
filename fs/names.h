// Calls that make, remove and list names. Each is atomic, and gives the errors of its Linux namesake.
// The caller has applied its umask to modes.
#pragma once

#include "fs/path.h"

namespace headpond::fs {

// mkdir and mknod: `mode` includes the file's type.
Result<Node> make_node(Session& session, const Credentials& who, Path& path, mode_t mode, dev_t device = 0);
Result<Node> make_symlink(Session& session, const Credentials& who, Path& path, std::string_view target);

// Also gives a first name to a file opened with O_TMPFILE and without O_EXCL.
Status link(Session& session, const Credentials& who, Node target, Path& path);

Status unlink(Session& session, const Credentials& who, Path& path);
Status remove_directory(Session& session, const Credentials& who, Path& path);

// `flags`: RENAME_NOREPLACE or RENAME_EXCHANGE.
Status rename(Session& session, const Credentials& who, Path& from, Path& to, unsigned flags = 0);

// Copies as much of the target as fits, with no zero byte after it, and returns that length.
Result<size_t> read_link(Session& session, Node node, std::span<char> buffer);

struct DirectoryEntry {
  std::string_view name;
  uint64_t inode_number;
  uint8_t type;   // DT_REG and so on.
  uint64_t next;  // The position after this entry: positive, and valid whatever changes meanwhile.
};

// Lists from `position` (0 is the start), "." and ".." first, until `take` refuses an entry by returning
// false. Returns the position of the first entry not taken. No lock is held while `take` runs.
Result<uint64_t> read_directory(Session& session, Node directory, uint64_t position,
                                Callback<bool(const DirectoryEntry&)> take);

}  // namespace headpond::fs
