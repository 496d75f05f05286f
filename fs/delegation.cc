#include "fs/delegation.h"

#include <sys/uio.h>

#include "fs/lock.h"
#include "fs/os.h"

namespace headpond::fs {
namespace {

// After this a writer takes it that the delegates are all busy, or gone.
constexpr timespec kPatience{0, 2'000'000};

// Requires the errand's lock.
bool copy(const Volume& volume, const Errand& errand) {
  const uint64_t bytes = errand.bytes.get();
  const Offset to = errand.to.get();
  if (raw(to) >= volume.size_bytes() || bytes > kChunkBytes - raw(to) % kChunkBytes) return false;
  // One call reads one address space. If that is not the writer's, the writer will copy over what we leave.
  uint64_t token = 0;
  const iovec here[] = {{&token, sizeof(token)}, {volume.data(to), bytes}};
  const iovec there[] = {{reinterpret_cast<void*>(errand.token_address.get()), sizeof(token)},
                         {reinterpret_cast<void*>(errand.from.get()), bytes}};
  const long copied = os::call(SYS_process_vm_readv, errand.pid.get(), here, 2L, there, 2L, 0L);
  return copied == static_cast<long>(sizeof(token) + bytes) && token == errand.token.get();
}

}  // namespace

bool copy_by_delegate(Session& session, char* to, const char* from, uint64_t bytes) {
  Volume& volume = session.volume();
  StateHeader& header = volume.header();
  if (volume.layout().node_count == 1 || header.delegates_pid.get() == 0) return false;
  const Offset offset = volume.offset_of(to);
  const uint32_t node = volume.layout().node_of(volume.chunk(raw(offset) / kChunkBytes).segment);
  if (node == volume.current_node() || os::pid_namespace() != header.delegates_namespace.get()) return false;

  volume.media().prepare(to, bytes);
  Errand& errand = session.slot().errand;
  const volatile uint64_t token = header.hash_seed + errand.token.get() + session.index() + 1;
  errand.node.set(node);
  errand.pid.set(static_cast<pid_t>(os::call(SYS_getpid)));
  errand.from.set(reinterpret_cast<uint64_t>(from));
  errand.to.set(offset);
  errand.bytes.set(bytes);
  errand.token_address.set(reinterpret_cast<uint64_t>(&token));
  errand.token.set(token);
  errand.state.set(Errand::kAsked);
  os::ring(header.doorbells[node], 1);
  os::wait(errand.state, Errand::kAsked, &kPatience);
  wait_until_free(session, errand.lock);
  const bool done = errand.state.get() == Errand::kDone;
  withdraw_errand(session);
  if (!done) return false;
  volume.media().flush(to, bytes);
  count(session.slot().bytes_delegated, bytes);
  return true;
}

// A delegate locks and then reads the state; we change the state and then read the lock. One sees the other.
void withdraw_errand(Session& session) {
  Errand& errand = session.slot().errand;
  errand.state.replace(Errand::kAsked, Errand::kNone);
  wait_until_free(session, errand.lock);
  errand.state.set(Errand::kNone);
}

void run_errands(Session& session, uint32_t node, const std::stop_token& stop) {
  Volume& volume = session.volume();
  Shared<uint32_t>& doorbell = volume.header().doorbells[node];
  const std::stop_callback ring(stop, [&doorbell] { os::ring(doorbell); });
  volume.header().delegates_namespace.set(os::pid_namespace());
  volume.header().delegates_pid.set(static_cast<pid_t>(os::call(SYS_getpid)));
  for (uint32_t rung = doorbell.get(); !stop.stop_requested(); rung = doorbell.get()) {
    for (uint32_t index = 0; index < volume.header().slots_used.get(); ++index) {
      Errand& errand = volume.slot(index).errand;
      if (errand.state.get() != Errand::kAsked || errand.node.get() != node) continue;
      LockScope locks(session);
      if (try_lock(session, errand.lock) != 0 || errand.state.get() != Errand::kAsked) continue;
      errand.state.replace(Errand::kAsked, copy(volume, errand) ? Errand::kDone : Errand::kNone);
      locks.release();
      os::wake(errand.state, 1);
    }
    os::wait(doorbell, rung, nullptr);
  }
}

}  // namespace headpond::fs
