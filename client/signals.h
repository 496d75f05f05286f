// The program's signal handlers run behind a wrapper, which holds a signal back while its thread is inside a
// call, and turns a fault there into EFAULT.
#pragma once

#include <cstdint>

#include "client/request.h"
#include "client/state.h"

namespace headpond::client {

// Starts catching faults. With `wrap_existing`, also wraps the handlers that were installed before the hook.
void start_signals(bool wrap_existing);

long set_signal_action(const Request& request);

// During a long wait: what becomes of it, given the signals that have been held back. One of
// fs::kEndingSignals that has no handler ends the process here.
Frame::Wait heed_ending_signals();

// As call_kernel_outside, for a cancellation point with up to three arguments. Once the thread has been
// cancelled this returns kPassOn, and libc decides.
long call_kernel_cancellably(const hook::Call& call);

// Where to go on if an instruction faults. Both are relative to their own address.
struct Probe {
  int32_t instruction;
  int32_t landing;
};

// Whether a byte can be read, for use outside a call.
[[gnu::always_inline]] inline bool can_read(const void* address) {
  if (address == nullptr)
    return false;  // Programs do pass it, and with SIGSEGV blocked we could not recover.
  asm goto(
      "1: cmpb $0, (%0)\n"
      ".pushsection headpond_probes, \"a?\"\n"
      ".balign 4\n"
      ".long 1b - ., %l[unreadable] - .\n"
      ".popsection"
      :
      : "r"(address)
      : "cc"
      : unreadable);
  return true;
unreadable:
  return false;
}

}  // namespace headpond::client
