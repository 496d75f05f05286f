// The writers' side of replication. The journal holds no bytes, only a mark for each line of core state that
// has changed, so it cannot grow, and a write copies nothing twice. The daemon's side is cutter.h.
#pragma once

#include "fs/session.h"

namespace headpond::fs {

// These three ignore what is not core state. They require a ChangeScope, or that the pool is being opened.
void mark_changed(const Volume& volume, Offset offset, uint64_t bytes);
void mark_freed(const Volume& volume, Offset offset, uint64_t bytes);  // What it held need not be sent.
// Returns when no batch has the range still to read, so that it may be overwritten or freed.
void wait_for_thaw(const Volume& volume, Offset offset, uint64_t bytes);

// Returns when the replicas have every change that had been made. Requires that no lock is held. EIO if the
// volume is fenced or stopped, if the Cutter gives up or has ended, or after a minute without one. 0 at once
// with no journal.
Status wait_for_replicas(const Volume& volume);

// A cut or a Pause falls before or after each of these, never inside. Waits while one lasts, or the backlog
// is full.
class ChangeScope {
 public:
  explicit ChangeScope(Session& session) : session_(session) {
    if (session.volume().can_pause()) [[unlikely]] {
      enter(session);
    }
  }
  ChangeScope(const ChangeScope&) = delete;
  ~ChangeScope() {
    if (session_.volume().can_pause()) [[unlikely]] {
      session_.slot().changing.set(session_.slot().changing.get() - 1);
    }
  }

 private:
  static void enter(Session& session);

  Session& session_;
};

// Calls visit(word, bits) for each word of a bitmap that the bits [first, end) lie in.
template <typename Visit>
void for_each_word(uint64_t first, uint64_t end, Visit visit) {
  while (first < end) {
    const uint64_t count = std::min(end - first, 64 - first % 64);
    visit(first / 64, ~uint64_t{0} >> (64 - count) << first % 64);
    first += count;
  }
}

}  // namespace headpond::fs
