// The one way into a call and the one way out. In between, no code of the program's runs on this thread.
#pragma once

#include "client/request.h"
#include "client/state.h"

namespace headpond::client {

[[gnu::cold]] void deliver_held_signal();

[[gnu::always_inline]] inline void enter(Frame& frame) {
  self.frame = &frame;
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

[[gnu::always_inline]] inline void leave() {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  self.frame = nullptr;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (self.holding.load(std::memory_order_relaxed)) deliver_held_signal();
}

// Makes a system call that may block, from the middle of one of ours, with signals delivered as usual.
// A handler may never return, so hold no lock and use no descriptor.
inline long call_kernel_outside(const hook::Call& call) {
  Frame& frame = *self.frame;
  leave();
  const long result = call_kernel(call);
  enter(frame);
  return result;
}

// Runs a rule's handler between enter() and leave(). A fault in the user's memory gives EFAULT.
long serve(const hook::Call& call, const Rule& rule);

// The same for one step of a call that is being served, so that a fault ends only that step.
long serve_within(const hook::Call& call, const Rule& rule);

// Where the signal handler sends a thread that has faulted inside a call.
[[noreturn]] void recover_from_fault();

// Lets go of what a call still has.
void finish_frame(Frame& frame);

}  // namespace headpond::client
