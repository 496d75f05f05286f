#include "fs/file_lock.h"

#include <linux/futex.h>

#include <optional>

#include "fs/holder.h"
#include "fs/open_file.h"
#include "fs/os.h"
#include "fs/shared_locks.h"

namespace headpond::fs {
namespace {

// Holder::kNone and a Description, or a process's holder and owner.
struct Owner {
  Holder holder;
  uint64_t key;
  bool operator==(const Owner&) const = default;
};

Owner owner_of(const LockRecord& record) { return {record.holder, record.owner}; }
Owner owner_of(Description description, const FileLock& lock) {
  return lock.kind == LockKind::kProcess ? Owner{lock.holder, lock.owner}
                                         : Owner{Holder::kNone, raw(description)};
}

bool same_family(const LockRecord& record, LockKind kind) {
  return (LockKind{record.kind} == LockKind::kFlock) == (kind == LockKind::kFlock);
}

// A file's list of locks. Requires the inode's lock.
class LockList {
 public:
  LockList(Session& session, const Handle& file)
      : session_(session), volume_(session.volume()), file_(file), shadow_(*file.shadow) {}

  // The lowest one.
  const LockRecord* find_conflict(Owner owner, const FileLock& wanted) const {
    const LockRecord* found = nullptr;
    for (Line line = shadow_.file_locks.get(); line != Line::kNone; line = record(line).next.get()) {
      const LockRecord& other = record(line);
      if (same_family(other, wanted.kind) && owner_of(other) != owner && other.first.get() <= wanted.last &&
          wanted.first <= other.last.get() && (other.type == F_WRLCK || wanted.type == F_WRLCK) &&
          (found == nullptr || other.first.get() <= found->first.get())) {
        found = &other;
      }
    }
    return found;
  }

  void for_each(Callback<void(const LockRecord&)> visit) const {
    for (Line line = shadow_.file_locks.get(); line != Line::kNone; line = record(line).next.get())
      visit(record(line));
  }

  // Whether no other node can have a lock in the way. A lock that the owner has already is proof of that.
  bool is_leased(Owner owner, const FileLock& lock, Pass pass) const {
    if (!is_known(file_)) [[likely]]
      return true;
    const LockRange wanted = LockRange::of(lock);
    bool leased = LockLeases::of(volume_, file_).cover(file_, wanted, pass);
    for_each([&](const LockRecord& own) {
      leased = leased || (owner_of(own) == owner && LockRange::of(own).covers(wanted));
    });
    return leased;
  }

  void remove_if(Callback<bool(const LockRecord&)> matches) {
    for (Shared<Line>* link = &shadow_.file_locks; link->get() != Line::kNone;) {
      LockRecord& own = record(link->get());
      if (!matches(own)) {
        link = &own.next;
        continue;
      }
      announce_release();
      Transaction transaction(session_);
      transaction.retire(link->get(), Class::kRecord);
      transaction.set(*link, own.next.get());
      transaction.commit();
    }
  }

  // Gives the range the wanted type, merging with the owner's locks of that type and cutting into its others.
  Status assign(Owner owner, FileLock wanted) {
    const auto ours = [&](const LockRecord& one) {
      return same_family(one, wanted.kind) && owner_of(one) == owner;
    };
    for (Line line = shadow_.file_locks.get(); line != Line::kNone; line = record(line).next.get()) {
      LockRecord& own = record(line);
      const uint64_t first = own.first.get();
      const uint64_t last = own.last.get();
      if (!ours(own)) continue;
      if (own.type == wanted.type && first <= wanted.last + 1 && wanted.first <= last + 1) {
        wanted.first = std::min(wanted.first, first);
        wanted.last = std::max(wanted.last, last);
      } else if (first <= wanted.last && wanted.first <= last) {
        if (const Status error = cut(own, wanted)) return error;
      }
    }
    const LockRecord* added = nullptr;
    if (wanted.type != F_UNLCK) {
      Transaction transaction(session_);
      if (added = stage_add(transaction, owner, wanted); added == nullptr) return ENOLCK;
      transaction.commit();
    }
    remove_if([&](const LockRecord& own) {
      return &own != added && ours(own) && wanted.first <= own.first.get() && own.last.get() <= wanted.last;
    });
    return 0;
  }

  void reassign(Owner from, Holder to) {
    for (Line line = shadow_.file_locks.get(); line != Line::kNone; line = record(line).next.get()) {
      if (owner_of(record(line)) == from) record(line).holder = to;
    }
  }

  LockWait prepare_wait() {
    shadow_.lock_changes.set(shadow_.lock_changes.get() | 1);
    return {&shadow_.lock_changes.atomic(), shadow_.lock_changes.get()};
  }

  // Those who wake need the inode's lock, so they see the list only when we are done with it.
  void wake_waiters() {
    const uint32_t word = shadow_.lock_changes.get();
    if ((word & 1) == 0) return;
    shadow_.lock_changes.set(word + 1);
    os::call(SYS_futex, &shadow_.lock_changes, FUTEX_WAKE, INT32_MAX, nullptr, nullptr, 0);
  }

 private:
  LockRecord& record(Line line) const { return volume_.at<LockRecord>(line); }

  void announce_release() {
    wake_waiters();
    if (is_known(file_)) LockLeases::of(volume_, file_).note_release(volume_, file_);
  }

  LockRecord* stage_add(Transaction& transaction, Owner owner, const FileLock& lock) {
    const Offset offset = transaction.allocate(Class::kRecord);
    if (offset == Offset::kNone) return nullptr;
    LockRecord& added = volume_.at<LockRecord>(offset);
    added.first.set(lock.first);
    added.last.set(lock.last);
    added.next.set(shadow_.file_locks.get());
    added.holder = owner.holder;
    added.owner = owner.key;
    added.pid = lock.kind == LockKind::kOpenFile ? -1 : lock.pid;
    added.type = lock.type;
    added.kind = raw(lock.kind);
    transaction.set(shadow_.file_locks, volume_.line_at(offset));
    return &added;
  }

  // Takes the hole's range out of a lock that reaches beyond it. One that lies within it is left.
  Status cut(LockRecord& own, const FileLock& hole) {
    const bool keeps_head = own.first.get() < hole.first;
    const bool keeps_tail = own.last.get() > hole.last;
    announce_release();
    Transaction transaction(session_);
    if (keeps_head && keeps_tail) {
      const FileLock tail{.kind = hole.kind,
                          .type = own.type,
                          .first = hole.last + 1,
                          .last = own.last.get(),
                          .pid = own.pid};
      if (stage_add(transaction, owner_of(own), tail) == nullptr) return ENOLCK;
    }
    if (keeps_head) {
      transaction.set(own.last, hole.first - 1);
    } else if (keeps_tail) {
      transaction.set(own.first, hole.last + 1);
    }
    transaction.commit();
    return 0;
  }

  Session& session_;
  Volume& volume_;
  const Handle& file_;
  Shadow& shadow_;
};

// A lock that was in the way, and some of the holders that keep it there.
struct Obstacle {
  Obstacle(const Volume& volume, const LockRecord& record)
      : lock{LockKind{record.kind}, record.type,  record.first.get(), record.last.get(),
             record.holder,         record.owner, record.pid} {
    const Holder mount = volume.header().mount_holder.get();
    if (record.holder != Holder::kNone) {
      holders[count++] = record.holder;
      lock.through_mount = record.holder == mount;
      return;
    }
    lock.through_mount =
        find_reference(volume, record_of(volume, Description{record.owner}),
                       [mount](const Reference& one) { return one.holder.get() == mount; }) != nullptr;
    find_reference(volume, record_of(volume, Description{record.owner}), [this](const Reference& reference) {
      holders[count++] = reference.holder.get();
      return count == std::size(holders);
    });
  }

  FileLock lock;
  Holder holders[4];
  size_t count = 0;
};

// Runs `attempt` under the inode's lock. A process that has been waited for must not be seen to hold a lock,
// so if the attempt meets an obstacle whose holders have ended, they are reaped and it is run again.
template <typename Attempt>
std::optional<Obstacle> try_past_the_dead(Session& session, const Handle& file, Attempt attempt) {
  constexpr int kMaxRounds = 8;
  for (int round = 1;; ++round) {
    LockScope locked(session, file.shadow->lock);
    const LockRecord* conflict = attempt();
    if (conflict == nullptr) return std::nullopt;
    const Obstacle obstacle(session.volume(), *conflict);
    locked.release();
    const auto lives = [&](Holder holder) { return holder_lives(session, holder); };
    if (round == kMaxRounds || std::any_of(obstacle.holders, obstacle.holders + obstacle.count, lives))
      return obstacle;
    reap_holders(session);
  }
}

// Whom a process waits for, if it does and nothing has changed in that file since.
std::optional<Owner> blocker_of(const Volume& volume, Owner waiter) {
  for (uint32_t index = 0; index < volume.header().slots_used.get(); ++index) {
    const auto& waiting = volume.slot(index).waiting;
    const Offset word = waiting.word.get();
    if (word != Offset::kNone && Owner{waiting.holder.get(), waiting.owner.get()} == waiter &&
        volume.at<Shared<uint32_t>>(word).get() == waiting.value.get()) {
      return Owner{waiting.blocker.get(), waiting.blocker_owner.get()};
    }
  }
  return std::nullopt;
}

// Says whom we wait for, and follows the chain of waits from there, as far as Linux does.
bool would_deadlock(Session& session, Owner self, Owner blocker, const LockWait& wait) {
  constexpr int kMaxChain = 10;
  auto& waiting = session.slot().waiting;
  waiting.value.set(wait.value);
  waiting.holder.set(self.holder);
  waiting.owner.set(self.key);
  waiting.blocker.set(blocker.holder);
  waiting.blocker_owner.set(blocker.key);
  waiting.word.set(session.volume().offset_of(wait.word));
  std::atomic_thread_fence(
      std::memory_order_seq_cst);  // Of two that start to wait at once, one sees the other.
  std::optional<Owner> next = blocker;
  for (int step = 0; step < kMaxChain && next && *next != self; ++step)
    next = blocker_of(session.volume(), *next);
  if (next != self) return false;
  waiting.word.set(Offset::kNone);
  return true;
}

Status check(const Opened& opened, const FileLock& lock) {
  if (opened.path_only()) return EBADF;
  const bool known = lock.type == F_RDLCK || lock.type == F_WRLCK || lock.type == F_UNLCK;
  return known && lock.first <= lock.last && lock.last <= kMaxFileBytes ? 0 : EINVAL;
}

// As set_lock, among this node's processes. kWanted if only the lease is missing.
Status set_own_lock(Session& session, const Handle& file, Owner owner, const FileLock& lock, Pass pass,
                    LockWait* wait) {
  Status status = 0;
  const std::optional<Obstacle> obstacle = try_past_the_dead(session, file, [&] {
    LockList list(session, file);
    const bool leased = lock.type == F_UNLCK || list.is_leased(owner, lock, pass);
    if (lock.kind == LockKind::kFlock) {
      // flock gives up the old lock even if it cannot get the new one.
      list.remove_if([&](const LockRecord& own) {
        return same_family(own, lock.kind) && owner_of(own) == owner && own.type != lock.type;
      });
    }
    const LockRecord* conflict = lock.type == F_UNLCK ? nullptr : list.find_conflict(owner, lock);
    if (conflict == nullptr && leased) {
      status = list.assign(owner, lock);
    } else {
      status = kWanted;
      if (wait != nullptr) *wait = list.prepare_wait();
    }
    return conflict;
  });
  if (!obstacle) return status;
  const bool between_processes = lock.kind == LockKind::kProcess && obstacle->lock.kind == LockKind::kProcess;
  const Owner blocker{obstacle->lock.holder, obstacle->lock.owner};
  return wait != nullptr && between_processes && would_deadlock(session, owner, blocker, *wait) ? EDEADLK
                                                                                                : EAGAIN;
}

// A process on another node has no id here.
FileLock as_reported(const RemoteLock& remote) {
  FileLock lock{.kind = remote.of_open_file ? LockKind::kOpenFile : LockKind::kProcess,
                .type = static_cast<short>(remote.range.writes ? F_WRLCK : F_RDLCK),
                .first = remote.range.first,
                .last = remote.range.last,
                .pid = remote.of_open_file ? -1 : 0};
  if (remote.range.first != LockRange::kFlockByte) return lock;
  return {.kind = LockKind::kFlock, .type = lock.type, .pid = 0};
}

}  // namespace

Status set_lock(Session& session, Description description, const FileLock& lock, LockWait* wait) {
  const Opened opened(session.volume(), description);
  if (const Status error = check(opened, lock)) return error;
  if (lock.kind != LockKind::kFlock &&
      ((lock.type == F_RDLCK && !opened.readable()) || (lock.type == F_WRLCK && !opened.writable()))) {
    return EBADF;
  }
  session.slot().waiting.word.set(Offset::kNone);
  const Owner owner = owner_of(description, lock);
  Asker asker(session);
  for (Pass pass = Pass::kNone;; pass = Pass{asker.number(0)}) {
    const Status status = set_own_lock(session, opened.file, owner, lock, pass, wait);
    if (status != kWanted) return status;
    const LockQuestion question{LockRange::of(lock), wait != nullptr};
    if (const Status refusal = asker.ask(question.ask(opened.file.node))) return refusal;
  }
}

void stop_waiting(Session& session, const FileLock& lock) {
  const Volume& volume = session.volume();
  for (uint32_t index = 0; index < volume.header().slots_used.get(); ++index) {
    auto& waiting = volume.slot(index).waiting;
    if (waiting.holder.get() == lock.holder && waiting.owner.get() == lock.owner)
      waiting.word.set(Offset::kNone);
  }
}

Result<FileLock> test_lock(Session& session, Description description, const FileLock& lock) {
  const Opened opened(session.volume(), description);
  if (const Status error = check(opened, lock)) return Error{error};
  if (lock.type == F_UNLCK) return Error{EINVAL};
  const Owner owner = owner_of(description, lock);
  bool leased = false;
  const std::optional<Obstacle> obstacle = try_past_the_dead(session, opened.file, [&] {
    const LockList list(session, opened.file);
    leased = list.is_leased(owner, lock, Pass::kNone);
    return list.find_conflict(owner, lock);
  });
  if (obstacle) return obstacle->lock;
  if (!leased) {
    Asker asker(session);
    const Status status = asker.ask(LockQuestion{LockRange::of(lock)}.ask(opened.file.node));
    if (status == EAGAIN) return as_reported(RemoteLock::of(asker));
    if (status != 0) return Error{status};
  }
  FileLock none = lock;
  none.type = F_UNLCK;
  return none;
}

bool may_yield_to_closes(Session& session, Description description, const FileLock& lock) {
  const Opened opened(session.volume(), description);
  const Owner owner = owner_of(description, lock);
  const LockScope locked(session, opened.file.shadow->lock);
  const LockList list(session, opened.file);
  const LockRecord* conflict = list.find_conflict(owner, lock);
  return conflict != nullptr ? Obstacle(session.volume(), *conflict).lock.through_mount
                             : list.is_leased(owner, lock, Pass::kNone);
}

std::optional<FileLock> find_lock_in_way(Session& session, Node node, const LockQuestion& wanted) {
  const Handle file(session.volume(), node);
  const std::optional<Obstacle> obstacle = try_past_the_dead(session, file, [&] {
    const LockRecord* lowest = nullptr;
    if (!file.alive() || !is_known(file)) return lowest;
    LockList(session, file).for_each([&](const LockRecord& own) {
      if (LockRange::of(own).conflicts_with(wanted.range) &&
          (lowest == nullptr || own.first.get() < lowest->first.get())) {
        lowest = &own;
      }
    });
    if (lowest != nullptr && wanted.waits) LockLeases::of(session.volume(), file).note_waiter();
    return lowest;
  });
  return obstacle ? std::optional(obstacle->lock) : std::nullopt;
}

void for_each_lock(Session& session, Node node, Callback<void(const LockRange&)> visit) {
  const Handle file(session.volume(), node);
  const LockScope locked(session, file.shadow->lock);
  if (file.alive())
    LockList(session, file).for_each([&](const LockRecord& own) { visit(LockRange::of(own)); });
}

void wake_lock_waiters(Session& session, Node node) {
  const Handle file(session.volume(), node);
  const LockScope locked(session, file.shadow->lock);
  if (file.alive()) LockList(session, file).wake_waiters();
}

void remove_file_locks(Session& session, const Handle& file, Callback<bool(const LockRecord&)> matches) {
  LockList(session, file).remove_if(matches);
}

void release_record_locks(Session& session, Description description, Holder holder, uint64_t owner) {
  const Opened opened(session.volume(), description);
  if (opened.file.shadow->file_locks.get() == Line::kNone || opened.path_only()) return;
  const LockScope locked(session, opened.file.shadow->lock);
  remove_file_locks(session, opened.file, [&](const LockRecord& own) {
    return owner_of(own) == Owner{holder, owner};
  });
}

void move_record_locks(Session& session, Description description, Holder from, Holder to) {
  const Opened opened(session.volume(), description);
  const LockScope locked(session, opened.file.shadow->lock);
  LockList(session, opened.file).reassign({from, 0}, to);
}

}  // namespace headpond::fs
