#include "fs/lock.h"

#include "fs/os.h"

namespace headpond::fs {
namespace {

constexpr uint32_t kSpinRounds = 100;
constexpr uint32_t kYieldRounds = 20;
constexpr long kMaxSleepNanoseconds = 2'000'000;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

uint32_t owner_of(uint64_t word) { return (word & Lock::kOwnerMask) - 1; }

}  // namespace

void Backoff::wait_for(Session& session, uint32_t owner) {
  if (++rounds_ <= kSpinRounds) return relax();
  if (session.repair_if_dead(owner)) return;
  if (rounds_ <= kSpinRounds + kYieldRounds) {
    os::call(SYS_sched_yield);
    return;
  }
  const timespec pause{0, std::min(10'000L * (rounds_ - kSpinRounds - kYieldRounds), kMaxSleepNanoseconds)};
  os::call(SYS_nanosleep, &pause, nullptr);
}

void wait_until_free(Session& session, const Lock& lock) {
  Backoff backoff;
  for (uint64_t word; ((word = lock.word.get()) & Lock::kOwnerMask) != 0;) {
    backoff.wait_for(session, owner_of(word));
  }
}

Status try_lock_slowly(Session& session, Lock& lock) {
  const bool ours = owns(session, lock);
  // Threads give up after different times, so that two never keep backing off in step.
  const uint32_t rounds = ours ? 0 : 16 + session.index() % 8 * 8;
  for (uint32_t round = 0; round < rounds; ++round) {
    relax();
    if (try_claim(session, lock)) return 0;
  }
  auto& held = session.slot().held;
  held.count.set(held.count.get() - 1);
  if (ours) return 0;
  session.obstacle() = &lock;
  return kBusy;
}

void unlock_owned(Session& session) {
  auto& held = session.slot().held;
  for (uint64_t index = held.count.get(); index > 0; --index) {
    Lock& lock = session.volume().at<Lock>(held.items[index - 1].get());
    if (owns(session, lock)) release_claim(lock);
  }
  held.count.set(0);
}

uint64_t ReadCheck::wait_for_change(Session& session, const Lock& lock) {
  Backoff backoff;
  uint64_t word;
  while (((word = lock.word.get()) & Lock::kChanging) != 0) backoff.wait_for(session, owner_of(word));
  return word | Lock::kOwnerMask;
}

}  // namespace headpond::fs
