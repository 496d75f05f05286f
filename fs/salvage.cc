#include "fs/salvage.h"

#include <dirent.h>
#include <sys/mman.h>

#include "fs/entry.h"
#include "fs/names.h"
#include "fs/rebuild.h"
#include "fs/scoped_session.h"

namespace headpond::fs {
namespace {

constexpr int kMaxRounds = 16;

// `stem`, then `stem.1` and so on, for as long as `use` finds the name taken.
template <typename Use>
Status with_free_name(const std::string& stem, Use use) {
  Status status = use(stem);
  for (unsigned suffix = 1; status == EEXIST; ++suffix) status = use(stem + "." + std::to_string(suffix));
  return status;
}

Result<Node> find_lost_and_found(Session& session) {
  const Handle root(session.volume(), session.volume().root());
  const Credentials owner{root.inode->uid.get(), root.inode->gid.get(), {}, true};
  Node node = Node::kNone;
  const Status status = with_free_name("lost+found", [&](const std::string& name) {
    if (const Result<Found> found = lookup(session, root, name)) {
      node = found->node;
      return found->type == DT_DIR ? 0 : EEXIST;
    }
    Path path(root.node, name);
    const Result<Node> made = make_node(session, owner, path, S_IFDIR | 0700);
    node = *made;
    return made.error();
  });
  if (status != 0) return Error{status};
  return node;
}

// Its own link count already allows for the name.
Status adopt(Session& session, const Handle& directory, InodeId id) {
  const Handle file(session.volume(), make_node(id, session.volume().shadow(id).generation.get()));
  return with_free_name("#" + std::to_string(raw(id)), [&](const std::string& text) {
    return until_done(session, [&] {
      LockedName name;
      if (const Status error = name.acquire(session, directory, text)) return error;
      if (name.exists()) return EEXIST;
      if (const Status error = name.make_room(session)) return error;
      Transaction transaction(session);
      if (const Result<Offset> entry = stage_name(transaction, name, file); !entry) return entry.error();
      if (file.is_directory()) transaction.add(directory.inode->links, 1);
      transaction.commit({Operation::kLink, file.node, directory.node, text});
      return 0;
    });
  });
}

Status adopt_all(Volume& volume, const Survey& survey) {
  if (const Status error = rebuild(volume, survey)) return error;
  ScopedSession session(volume);
  if (session.error() != 0) return session.error();
  const Result<Node> directory = find_lost_and_found(session);
  if (!directory && directory.error() != ENOSPC) return directory.error();
  const Handle home(volume, directory ? *directory : volume.root());
  for (const InodeId id : survey.lost()) {
    if (const Status error = adopt(session, home, id)) return error;
  }
  return 0;
}

// Names need storage, so the volume is opened for a moment, with a state file that nobody else can see.
std::string name_the_lost(PoolFile& pool, const Survey& survey) {
  const int state = memfd_create("headpond-salvage", MFD_CLOEXEC);
  if (state < 0) return cannot("salvage", pool.path(), errno);
  Volume volume;
  std::string problem = create_state(pool, pool.superblock().pool_bytes, pool.superblock().intent_count,
                                     {.state_path = "/proc/self/fd/" + std::to_string(state)}, volume);
  if (problem.empty()) {
    if (const Status error = adopt_all(volume, survey))
      problem = cannot("fill lost+found in", pool.path(), error);
  }
  volume.detach();
  close(state);
  return problem;
}

}  // namespace

std::string salvage(PoolFile& pool) {
  if (std::string problem = pool.map(true); !problem.empty()) return problem;
  pool.apply_intents();
  for (int round = 0; round < kMaxRounds; ++round) {
    const Survey survey(pool.base(), true);
    if (survey.problem_count() != survey.lost().size()) continue;
    std::string problem = survey.lost().empty() ? "" : name_the_lost(pool, survey);
    if (problem.empty() && pool.medium() != Medium::kDevDax && fdatasync(pool.descriptor()) != 0) {
      problem = cannot("write back the pool", pool.path(), errno);
    }
    return problem;
  }
  return "the volume in " + pool.path() + " is too damaged to mend. Restore the pool from a copy";
}

}  // namespace headpond::fs
