// Paths, and the walk from a path to an inode. Walks take no lock and write nothing shared.
#pragma once

#include "fs/types.h"

namespace headpond::fs {

// A path that is being walked. Calls advance it in place. Leading slashes in `text` are skipped, and an
// empty text names `start` itself (a caller that wants ENOENT for "" checks first).
//
// When a call fails with kLeftVolume it has changed nothing, and `text` is what is left to walk outside:
// either absolute (from a symbolic link), or ".." or "../more", relative to the volume's root. It may lead
// back in: go on with the same Path, so that `links_followed` keeps counting.
struct Path {
  Path(Node from, std::string_view relative) : start(from), text(relative) {}
  Path(const Path&) = delete;
  Path& operator=(const Path&) = delete;

  Node start;
  std::string_view text;  // Need not end in a zero byte. May come to point into `buffer`.
  int links_followed = 0;
  char buffer[kMaxPathBytes];  // Left untouched unless a symbolic link is followed.
};

enum class Follow : bool { kNo, kYes };

// The inode that a path names. `follow` is for the last component.
Result<Node> resolve(Session& session, const Credentials& who, Path& path, Follow follow);

// Walks all but the last component. Calls on two paths do this first for each, to learn whether both stay
// inside.
Status resolve_parent(Session& session, const Credentials& who, Path& path);

struct FoundPath {
  std::string_view text;  // From the volume's root, with a leading slash; empty for the root itself.
  bool deleted;           // The name has been removed, or is not known.
};

// The present name of an inode, or of what a description was opened by. Writes into the end of `buffer`.
Result<FoundPath> path_of(Session& session, Node node, std::span<char> buffer);
Result<FoundPath> path_of(Session& session, Description description, std::span<char> buffer);

}  // namespace headpond::fs
