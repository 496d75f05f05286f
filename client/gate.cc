#include "client/gate.h"

#include <csignal>

#include "client/connection.h"
#include "client/fork.h"
#include "client/open_file.h"

namespace headpond::client {

void deliver_held_signal() {
  const uint64_t mask = self.program_mask;
  self.holding.store(false, std::memory_order_relaxed);
  raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof mask);
}

void abandon_call() {
  if (!self.session.active()) return;
  open_gate();
  self.session.abandon();
}

void finish_frame(Frame& frame) {
  if (frame.used != nullptr) DescriptorTable::finish_use(*frame.used);
  frame.used = nullptr;
  while (frame.borrowed_count > 0) drop(frame.borrowed[--frame.borrowed_count]);
}

// The compiler's own setjmp is three stores. libc's would cost as much as the rest of the way in.
[[gnu::noinline]] long serve(const hook::Call& call, const Rule& rule) {
  Frame frame;
  long result;
  if (__builtin_setjmp(frame.recovery) == 0) {
    enter(frame);
    if (!fork_mark.intact) [[unlikely]]
      catch_up_with_fork();
    result = rule.handler(Request(call, rule));
    if (result == kPassOn && (rule.traits & Rule::kMakesDescriptor) != 0) release_spares();
    if (result == -EINTR && frame.wait == Frame::Wait::kToRestart) [[unlikely]]
      result = kRestart;
  } else {
    abandon_call();
    result = -EFAULT;
  }
  if (frame.used != nullptr || frame.borrowed_count != 0) [[unlikely]]
    finish_frame(frame);
  leave();
  return result;
}

[[gnu::noinline]] long serve_within(const hook::Call& call, const Rule& rule) {
  Frame& outer = *self.frame;
  Frame frame;
  long result;
  if (__builtin_setjmp(frame.recovery) == 0) {
    enter(frame);
    result = rule.handler(Request(call, rule));
  } else {
    abandon_call();
    result = -EFAULT;
  }
  finish_frame(frame);
  enter(outer);
  return result;
}

void recover_from_fault() { __builtin_longjmp(self.frame->recovery, 1); }

}  // namespace headpond::client
