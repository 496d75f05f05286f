// One thread's right to call into a volume: a slot that names it in locks, and records what it is doing.
#pragma once

#include "fs/volume.h"

namespace headpond::fs {

// Constant-initialized and trivially destructible, for thread-local storage. A thread that ends or is killed
// needs no end(): the kernel marks its slot, and the next comer finishes its work.
// Calls on one session must not nest. A vfork child may use its suspended parent's.
class Session {
 public:
  // Locks a robust pthread mutex, so in a new child call it only once libc's fork has returned.
  // EAGAIN if every slot is taken (there are 512 to 16,384, by the pool's size).
  Status begin(Volume& volume);

  // From the thread that began it. Call it before exec, which the kernel does not report for every thread.
  void end();

  // In a forked child: lets go of the parent's slot without touching it.
  void forget();

  // After a call was left by longjmp, or its vfork child was killed: finishes or undoes it, and drops its locks.
  void abandon();

  bool active() const;
  Volume& volume() const;

  // Finishes the calls of all threads that have died. The daemon calls it now and then, to get space back.
  void repair_dead();
};

}  // namespace headpond::fs
