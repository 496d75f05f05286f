#include "fs/transaction.h"

#include <sys/mman.h>

#include "fs/os.h"

namespace headpond::fs {
namespace {

// One store to the pool is atomic by itself. Several go through the intent, which recovery replays.
void apply_to_pool(Session& session, unsigned count) {
  const Media& media = session.volume().media();
  Intent& intent = session.intent();
  if (count > 1) {
    intent.count.set(count);
    media.flush(intent.count);
    media.fence();  // The intent counts before any of its stores can be found without the others.
  }
  for (const Store& store : std::span(intent.stores, count)) {
    media.flush(make_store(session.volume().pool_base(), store), 1);
  }
  media.fence();  // The change is durable before the call returns, and before the intent is dropped.
  if (count > 1) {
    intent.count.set(0);
    media.flush(intent.count);
    media.fence();  // It must never be replayed over what the lock's next holder does.
  }
}

}  // namespace

Status write_back_range(const Volume& volume, Offset offset, uint64_t bytes) {
  if (volume.medium() != Medium::kFile) return 0;
  const uint64_t first = round_down(raw(offset), kBlockBytes);
  return static_cast<Status>(
      -os::call(SYS_msync, volume.pool_base() + first, raw(offset) + bytes - first, MS_SYNC));
}

void Transaction::commit(bool write_back) {
  const Media& media = volume().media();
  if (core_stores_ > 1) media.flush(session_.intent().stores, core_stores_ * sizeof(Store));
  // Fresh storage and the intent's stores are durable before anything points at them.
  if (core_stores_ > 0) media.fence();
  slot_.retired.count.set(retired_);
  slot_.progress.set(Slot::kCommitted | core_stores_ << 8 | state_stores_ << 16);
  apply(session_, core_stores_, state_stores_);
  if (write_back) [[unlikely]] {
    for (const Store& store : std::span(session_.intent().stores, core_stores_))
      write_back_range(volume(), Offset{store.target}, 1);
  }
  finish(session_);
  core_stores_ = state_stores_ = retired_ = 0;
}

void Transaction::apply(Session& session, unsigned core_stores, unsigned state_stores) {
  Slot& slot = session.slot();
  if (core_stores > 0) apply_to_pool(session, core_stores);
  for (const Store& store : std::span(slot.stores, state_stores))
    make_store(session.volume().pool_base(), store);
  slot.fresh.count.set(0);
  slot.progress.set(Slot::kApplied);
}

void Transaction::finish(Session& session) {
  Slot& slot = session.slot();
  if (slot.retired.count.get() != 0) free_storage(session, slot.retired);
  slot.progress.set(Slot::kPreparing);
}

void Transaction::recover(Session& session) {
  const uint64_t progress = session.slot().progress.get();
  if (progress == Slot::kPreparing) return free_storage(session, session.slot().fresh);
  if (progress != Slot::kApplied) apply(session, progress >> 8 & 0xff, progress >> 16);
  finish(session);
}

}  // namespace headpond::fs
