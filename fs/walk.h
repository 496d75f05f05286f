// The steps of a path walk, for the calls that work on a path's last component.
#pragma once

#include "fs/index.h"
#include "fs/path.h"

namespace headpond::fs {

struct Leaf {
  enum Kind : uint8_t { kName, kDot, kDotDot, kStart };  // kStart: the path was empty.

  Handle directory;  // May be searched by the walker, unless the kind is kStart.
  std::string_view name;
  Kind kind;
  bool slash;  // It is followed by one.
};

// Leaves the path at its last component.
Status walk_to_leaf(Session& session, const Credentials& who, Path& path, Leaf& leaf);

// Puts a link's target in place of the path's first component. Does nothing if the link has just been
// removed.
Status follow_link(Session& session, const Credentials& who, Path& path, Node link);

// As resolve, with the name that led there.
Result<Found> find(Session& session, const Credentials& who, Path& path, Follow follow);

}  // namespace headpond::fs
