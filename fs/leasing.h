// The daemon's side of sharing.h: what it does to the volume as leases come and go. None of these asks for
// anything. They give ENOENT for an inode that is gone, and those that store may give ENOSPC.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fs/shared_names.h"

namespace headpond::fs {

inline constexpr GlobalId kSharedRootId{kSharedRootNumber, 0};

inline constexpr uint32_t kLacksAllAttributes = Shadow::kLacksAttributes | Shadow::kLacksAttributeChanges;
inline constexpr uint32_t kLacksAllNames =
    Shadow::kLacksNames | Shadow::kLacksNameChanges | Shadow::kLacksListing | Shadow::kLacksSummary;

// Gives the volume the feature and a shared tree, unless it has them. The root starts as a copy with no
// rights.
Result<Node> open_shared_tree(Session& session);

// For rebuild: every inode's first step, and then every inode's second. Known inodes come back with no
// rights.
Status revive_shared(Volume& volume, Node node);
void revive_parent(Volume& volume, Node node);

// The caller must know that the inode lives, or ask afterwards.
GlobalId global_id(const Volume& volume, Node node);
// One that was made here, or kNone.
Node find_own(const Volume& volume, GlobalId id);
// All copies and known inodes.
std::vector<Node> list_kept(const Volume& volume);

// A copy that has no rights and no entry yet. `type` is DT_REG and so on.
Result<Node> make_copy(Session& session, GlobalId id, uint8_t type);
Status make_known(Session& session, Node node);

// Changes the flags in `mask`. Returns when no call still acts on a right that it took away.
Status set_rights(Session& session, Node node, uint32_t mask, uint32_t flags);
// Lets an inode be removed with no lease.
Status mark_lost(Session& session, Node node);

// Whether it is open here. If so, the daemon will hear of its last close.
Result<bool> watch_if_open(Session& session, Node node);
// Whether it is open nowhere here, and has lost its last name or was watched.
bool may_have_ended(Session& session, Node node);
// Whether it is open or has an entry here.
bool is_in_use(Session& session, Node node);
// EBUSY if it is in use, or if it is known and `even_if_known` is not set.
Status discard(Session& session, Node node, bool even_if_known);

struct Times {
  Time modified = 0, changed = 0;
};

// What a lease on attributes covers, apart from a regular file's size.
struct LeasedAttributes {
  uint32_t mode = 0, links = 0, uid = 0, gid = 0;
  uint64_t device = 0;
  Time accessed = 0, born = 0;
  Times times;
  Node parent = Node::kNone;  // Of a file, only a hint.
  std::string target, xattrs;
};
Status read_attributes(Session& session, Node node, LeasedAttributes& attributes);
// Requires that calls lack them. A directory keeps the times that changed last.
Status put_attributes(Session& session, Node node, const LeasedAttributes& attributes);

// A directory's times, if they changed last, and with `subdirectories` its link count.
Status put_summary(Session& session, Node directory, Times times, std::optional<uint32_t> subdirectories);

struct NamedInode {
  GlobalId id;
  uint8_t type;
};
// Waits for a call that is changing the name.
std::optional<NamedInode> read_name(Session& session, Node directory, std::string_view name);
std::vector<std::string> list_names(Session& session, Node directory, size_t limit = SIZE_MAX);

// These move an entry that exists in the tree into or out of this volume. EEXIST if the name has one, or the
// inode is a directory that has one. The second gives the inode, or kNone if there was no entry.
Status put_entry(Session& session, Node directory, std::string_view name, Node node);
Node withdraw_entry(Session& session, Node directory, std::string_view name);

}  // namespace headpond::fs
