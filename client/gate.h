// The one way into a call and the one way out. In between, no code of the program's runs on this thread.
// The way out closes the protection key (key.h).
#pragma once

#include <utility>

#include "client/key.h"
#include "client/request.h"
#include "client/state.h"

namespace headpond::client {

[[gnu::cold]] void deliver_held_signal();

[[gnu::always_inline]] inline void enter(Frame& frame) {
  self.frame = &frame;
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

[[gnu::always_inline]] inline void leave() {
  close_gate();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  self.frame = nullptr;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (self.holding.load(std::memory_order_relaxed)) deliver_held_signal();
}

// Runs `block` from the middle of a call, with the pool and the state out of its reach.
template <typename Block>
long run_closed(const Block& block) {
  const bool was_open = close_gate();
  const long result = block();
  if (was_open) open_gate();
  return result;
}

// For a call of the program's that does not wait. Signals stay held.
inline long call_kernel_inside(const hook::Call& call) {
  return run_closed([&] { return call_kernel(call); });
}

// Runs `block`, which may wait in the kernel, from the middle of a call, with signals delivered as usual.
// A handler may never return, so hold no lock and use no descriptor. Its calls may use the workspace.
template <typename Block>
long run_outside(const Block& block) {
  return run_closed([&] {
    Frame& frame = *self.frame;
    leave();
    const long result = block();
    enter(frame);
    return result;
  });
}

inline long call_kernel_outside(const hook::Call& call) {
  return run_outside([&] { return call_kernel(call); });
}

// For a call whose paths are in the workspace. A handler's calls get one of their own.
inline long call_kernel_on_paths(const hook::Call& call) {
  // A vfork child's exec does not come back to return it.
  Workspace* kept = in_vfork_child() ? nullptr : std::exchange(self.workspace, nullptr);
  const long result = call_kernel_outside(call);
  if (kept != nullptr) unmap_memory(std::exchange(self.workspace, kept), 1);
  return result;
}

// Runs a rule's handler between enter() and leave(). A fault in the user's memory gives EFAULT.
long serve(const hook::Call& call, const Rule& rule);

// The same for one step of a call that is being served, so that a fault ends only that step.
long serve_within(const hook::Call& call, const Rule& rule);

// Where the signal handler sends a thread that has faulted inside a call.
[[noreturn]] void recover_from_fault();

// Finishes or undoes what a call that was cut short has left in the volume.
void abandon_call();

// Lets go of what a call still has.
void finish_frame(Frame& frame);

}  // namespace headpond::client
