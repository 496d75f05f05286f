// A volume that has a checkpoint, and that one user is writing.
#pragma once

#include <optional>

#include "fs/handover.h"
#include "fs/testing/test_volume.h"

namespace headpond::fs::testing {

inline constexpr uid_t kWriter = 1001, kColleague = 1002;
inline constexpr gid_t kOwnGroup = 2001, kTeam = 2002, kOtherTeam = 2003;

// The files of populate() are the writer's. "theirs" and "their-program" are the colleague's, and "drop" is a
// set-group-id directory of the other team.
class Tenancy {
 public:
  Tenancy();

  void open(Access access);
  void close();
  void crash() { user_.reset(), pool.reset(); }
  Volume& volume() { return pool->volume(); }
  User& writer() { return *user_; }

  InodeId id(const std::string& path) { return id_at(volume(), path); }
  Inode& inode(const std::string& path) { return volume().inode(id(path)); }
  Entry& entry(const std::string& path) { return entry_at(volume(), path); }

  CheckReport hand_over() const { return fs::hand_over(paths, rights); }
  Tree tree_for_readers();  // Requires that it is closed, and leaves it so.

  Scratch scratch;
  const HandOverPaths paths{scratch / "pool", scratch / "checkpoint"};
  const Writer rights{kWriter, {kOwnGroup, kTeam}};
  std::unique_ptr<Pool> pool;
  Tree checkpointed;

 private:
  std::optional<User> user_;
};

}  // namespace headpond::fs::testing
