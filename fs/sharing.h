// The shared tree, as calls see it. Each node's volume holds the part that the node has leases on, as
// ordinary inodes and entries, and calls run on those. One that lacks a lease asks the daemon, and starts
// again. The daemon's side is leasing.h, and docs/shared-design.md has the protocol.
//
// An entry is here only while its name is leased, so a lookup that finds one needs no other check.
#pragma once

#include "fs/inode.h"

namespace headpond::fs {

// In the volume's root, where they are not listed.
inline constexpr std::string_view kSharedRootName = ".headpond-shared";
inline constexpr std::string_view kLeaseFileName = ".headpond-leases";

// One buffer's place in the job. Never 0.
enum class Seat : uint16_t { kNone = 0 };

// An inode's name among the nodes.
struct GlobalId {
  static constexpr unsigned kSeatShift = 48;
  uint64_t number = 0;  // st_ino: its home's Seat above its InodeId there.
  uint64_t life = 0;

  Seat home() const { return Seat(number >> kSeatShift); }
  auto operator<=>(const GlobalId&) const = default;
};

enum class Right : uint8_t { kNone, kRead, kWrite };

// The verbs of Topic::kNames. The first number is a Need.
enum class Lease : uint8_t {
  kAttributes,  // All that stat shows of a file, extended attributes, and a directory's mode and parent.
  kName,        // One name of a directory, present or absent.
  kNames,       // All of them. To write, it covers whatever is then made beneath.
  kSummary,     // A directory's times and link count. Only to read.
  kEntry,       // No lease of its own: whichever brings the inode's entry here.
};
enum class Need : uint8_t { kRead, kWrite, kWriteIfAbsent, kWriteIfPresent, kToRemove };

// More auxiliary state for each inode. It has memory behind it, and starts as zeros, once the inode is
// kKnown.
struct Annex {
  alignas(kLineBytes) char contents[kLineBytes];
  alignas(kLineBytes) char file_locks[kLineBytes];
};

struct SharingState {
  Shared<Seat> seat;
  Shared<Seat> root_heir;  // Set once the first seat is lost, and some of the root's names with it.
  Shared<Node> root;

  // Rises whenever a right is taken away, before what it covered changes. A reader with no lock looks at it,
  // checks its right, reads, and looks again.
  alignas(kLineBytes) Shared<uint64_t> recalls;

  // Inodes that the daemon should look at.
  alignas(kLineBytes) Shared<uint32_t> doorbell;
  Shared<uint32_t> overflowed;
  Shared<Node> notices[512];
  // Then two tables by name_key(), each of name_slots(): 8 bytes for a right, and 1 that says "lent".
};
constexpr uint64_t name_slots(uint64_t pool_bytes) {
  return std::bit_floor(std::clamp<uint64_t>(pool_bytes / kBlockBytes, 1 << 14, 1 << 20));
}
constexpr uint64_t sharing_bytes(uint64_t pool_bytes) {
  return sizeof(SharingState) + 9 * name_slots(pool_bytes);
}

inline bool has_shared_tree(const Volume& volume) { return volume.layout().sharing != Offset::kNone; }
inline SharingState& sharing_of(const Volume& volume) {
  return volume.at<SharingState>(volume.layout().sharing);
}
inline Annex& annex_of(const Volume& volume, const Handle& file) {
  return volume.at<Annex>(volume.layout().annexes, raw(file.id()));
}

inline bool has_any(const Handle& file, uint32_t flags) { return (file.shadow->flags.get() & flags) != 0; }
inline bool is_shared(const Handle& file) { return has_any(file, Shadow::kShared); }
inline bool is_known(const Handle& file) { return has_any(file, Shadow::kKnown); }

// Sets Session::sees_own_copy for its life.
class OwnCopyScope {
 public:
  explicit OwnCopyScope(Session& session) : flag_(session.sees_own_copy()), before_(flag_) { flag_ = true; }
  OwnCopyScope(const OwnCopyScope&) = delete;
  ~OwnCopyScope() { flag_ = before_; }

 private:
  bool& flag_;
  const bool before_;
};

// Tells the daemon, without waiting, that an inode may have been closed or have lost its last name.
void notify(const Volume& volume, Node node);

[[gnu::cold]] Status want_lease(Session& session, Lease lease, Node node, Need need,
                                std::string_view name = {});

// These give 0, or kWanted. Under the inode's lock the right stays.
inline Status need_attributes(Session& session, const Handle& file) {
  return has_any(file, Shadow::kLacksAttributes) && !session.sees_own_copy()
             ? want_lease(session, Lease::kAttributes, file.node, Need::kRead)
             : 0;
}
inline Status need_attribute_changes(Session& session, const Handle& file) {
  return has_any(file, Shadow::kLacksAttributeChanges) && !session.sees_own_copy()
             ? want_lease(session, Lease::kAttributes, file.node, Need::kWrite)
             : 0;
}

// Runs `read`, which takes no lock and returns a Status, until it has run with no right taken away meanwhile.
// It checks its own rights first, and may give kWanted.
template <typename Read>
Status read_leased(Asker& asker, Session& session, Read read) {
  const Shared<uint64_t>& recalls = sharing_of(session.volume()).recalls;
  for (;;) {
    const uint64_t before = recalls.get();
    const Status status = read();
    std::atomic_thread_fence(std::memory_order_acquire);
    if (status == kWanted) {
      if (const Status error = asker.ask_wanted()) return error;
    } else if (recalls.get() == before) {
      return status;
    }
  }
}

template <typename Read>
Status read_leased(Session& session, Read read) {
  Asker asker(session);
  return read_leased(asker, session, read);
}

}  // namespace headpond::fs
