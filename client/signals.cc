#include "client/signals.h"

#include <ucontext.h>

#include <bit>
#include <csignal>

#include "client/gate.h"
#include "client/mappings.h"
#include "fs/bridge.h"

extern "C" {
[[gnu::visibility("hidden")]] extern const headpond::client::Probe __start_headpond_probes[];
[[gnu::visibility("hidden")]] extern const headpond::client::Probe __stop_headpond_probes[];
[[gnu::visibility("hidden")]] void headpond_signal_return();
[[gnu::visibility("hidden")]] long headpond_blocking_call(long first, long second, long third, long number,
                                                          const std::atomic<bool>* cancelled);
[[gnu::visibility("hidden")]] extern const char headpond_blocking_call_done[],
    headpond_blocking_call_cancelled[];
}

// Unwinders know a signal frame by these very instructions, and look up the byte before them.
asm(R"(
  .pushsection .text
  nop
  .globl headpond_signal_return
  .hidden headpond_signal_return
headpond_signal_return:
  movq $15, %rax
  syscall
  .popsection
)");

// A system call with three arguments that is given up, with kPassOn, for as long as it has had no effect.
asm(R"(
  .pushsection .text
  .globl headpond_blocking_call, headpond_blocking_call_done, headpond_blocking_call_cancelled
  .hidden headpond_blocking_call, headpond_blocking_call_done, headpond_blocking_call_cancelled
  .type headpond_blocking_call, @function
headpond_blocking_call:
  .cfi_startproc
  movq %rcx, %rax
  cmpb $0, (%r8)
  jne headpond_blocking_call_cancelled
  syscall
headpond_blocking_call_done:
  ret
headpond_blocking_call_cancelled:
  movabsq $0x8000000000000000, %rax
  ret
  .cfi_endproc
  .size headpond_blocking_call, . - headpond_blocking_call
  .popsection
)");

namespace headpond::client {
namespace {

using Handler = void (*)(int, siginfo_t*, void*);

// The kernel's struct sigaction. On x86-64 it passes every handler all three arguments.
struct Action {
  Handler handler;
  unsigned long flags;
  void (*restorer)();
  uint64_t mask;

  bool is_default() const { return handler == nullptr; }
  bool is_function() const { return reinterpret_cast<uintptr_t>(handler) > 1; }
};

constexpr int kSignalCount = 64;
constexpr int kCancelSignal = __SIGRTMIN;
constexpr unsigned long kHasRestorer = 0x04000000;

constexpr uint64_t bit(int signal) { return uint64_t{1} << (signal - 1); }
constexpr uint64_t kFaults = bit(SIGSEGV) | bit(SIGBUS);
constexpr uint64_t kTraps = kFaults | bit(SIGILL) | bit(SIGFPE) | bit(SIGTRAP) | bit(SIGSYS);
constexpr uint64_t kHeldMask = ~(kTraps | bit(SIGKILL) | bit(SIGSTOP) | bit(SIGABRT));

// What the program asked for, wherever the kernel has our wrapper.
constinit std::array<Action, kSignalCount + 1> actions{};

void wrapper(int signal, siginfo_t* info, void* context);

long exchange_action(int signal, const Action* next, Action* previous) {
  return raw_syscall(SYS_rt_sigaction, signal, next, previous, sizeof(uint64_t));
}

bool needs_wrapper(int signal, const Action& action) {
  if (action.handler == wrapper) return false;  // Read without libc's help, and now put back.
  return action.is_function() || (action.is_default() && (bit(signal) & kFaults) != 0);
}

Action wrapped(int signal, const Action& action) {
  if (action.is_default())
    return {wrapper, SA_SIGINFO | SA_RESTART | kHasRestorer, headpond_signal_return, 0};
  // The wrapper must stay for faults, so it resets those handlers itself.
  const unsigned long dropped = (bit(signal) & kFaults) != 0 ? SA_RESETHAND : 0;
  return {wrapper, (action.flags | SA_SIGINFO) & ~dropped, action.restorer, action.mask};
}

void send_again(int signal, siginfo_t* info) {
  const long pid = raw_syscall(SYS_getpid), thread = raw_syscall(SYS_gettid);
  if (raw_syscall(SYS_rt_tgsigqueueinfo, pid, thread, signal, info) != 0)
    raw_syscall(SYS_tgkill, pid, thread, signal);
}

// Leaves the signal pending, and all signals blocked, until the way out. With none able to come in between,
// the way out cannot be overtaken by a handler's own call.
void hold(int signal, siginfo_t* info, ucontext_t& context) {
  const uint64_t blocked = kHeldMask | bit(signal);
  raw_syscall(SYS_rt_sigprocmask, SIG_BLOCK, &blocked, nullptr, sizeof blocked);
  uint64_t& mask = *reinterpret_cast<uint64_t*>(&context.uc_sigmask);
  const bool first = !self.holding.load(std::memory_order_relaxed);
  // When two signals come at once, the wrapper that finishes last is the one that has the program's mask.
  if (first || (mask & kHeldMask) != kHeldMask) self.program_mask = mask;
  mask |= blocked;

  const Action& action = actions[signal];
  const bool restarts = (action.flags & SA_RESTART) != 0 && signal != kCancelSignal;
  self.held_signal_restarts = restarts && (first || self.held_signal_restarts);
  self.holding.store(true, std::memory_order_relaxed);
  if ((action.flags & SA_RESETHAND) != 0) {
    const Action again = wrapped(signal, action);
    exchange_action(signal, &again, nullptr);
  }
  send_again(signal, info);
}

// Returns whether the fault was ours to deal with.
bool absorb_fault(int signal, const siginfo_t& info, ucontext_t& context) {
  greg_t* registers = context.uc_mcontext.gregs;
  const auto address = reinterpret_cast<uintptr_t>(info.si_addr);
  if (self.frame != nullptr) {
    // With the gate open, it is not a pointer of the user's that has led there.
    if (shared_range.overlaps(info.si_addr, 1) && !met_closed_gate(signal, info)) return false;
    // As if the faulting code had called it. Returning there, and not jumping, restores the signal mask.
    constexpr greg_t kRedZone = 128;
    registers[REG_RSP] = ((registers[REG_RSP] - kRedZone) & ~greg_t{15}) - 8;
    registers[REG_RIP] = reinterpret_cast<greg_t>(&recover_from_fault);
    return true;
  }
  if (signal == SIGBUS && info.si_code == BUS_ADRERR && fill_after_fault(address)) return true;
  for (const Probe& probe : std::span(__start_headpond_probes, __stop_headpond_probes)) {
    if (reinterpret_cast<greg_t>(&probe.instruction) + probe.instruction != registers[REG_RIP]) continue;
    registers[REG_RIP] = reinterpret_cast<greg_t>(&probe.landing) + probe.landing;
    return true;
  }
  return false;
}

// The program's own handler is passed over: it could carry on, with pointers that are known to be wild.
void end_for_stray_access(siginfo_t* info, ucontext_t& context) {
  uint64_t& mask = *reinterpret_cast<uint64_t*>(&context.uc_sigmask);
  mask = ~uint64_t{0};
  raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof mask);
  report_stray_access(*info, context);
  const Action by_default{};
  exchange_action(SIGSEGV, &by_default, nullptr);
  send_again(SIGSEGV, info);
  mask = ~bit(SIGSEGV);  // It comes on the return, so that a core shows the instruction itself.
}

// From 2.41, glibc's handler acts only on a thread that is in glibc's own system call, so send it there.
void note_cancellation(ucontext_t& context) {
  self.cancelled.store(true, std::memory_order_relaxed);
  greg_t& place = context.uc_mcontext.gregs[REG_RIP];
  if (place >= reinterpret_cast<greg_t>(&headpond_blocking_call) &&
      place < reinterpret_cast<greg_t>(headpond_blocking_call_done))
    place = reinterpret_cast<greg_t>(headpond_blocking_call_cancelled);
}

void wrapper(int signal, siginfo_t* info, void* context) {
  auto& interrupted = *static_cast<ucontext_t*>(context);
  const bool is_fault = (bit(signal) & kFaults) != 0;
  const bool from_instruction = (bit(signal) & kTraps) != 0 && info->si_code > 0;
  if (from_instruction && is_fault && absorb_fault(signal, *info, interrupted)) return;
  if (met_closed_gate(signal, *info)) return end_for_stray_access(info, interrupted);
  if (self.frame != nullptr && !from_instruction && signal != SIGABRT) return hold(signal, info, interrupted);

  if (signal == kCancelSignal) note_cancellation(interrupted);

  const Action action = actions[signal];
  if (!action.is_function()) {
    exchange_action(signal, &action, nullptr);
    return send_again(signal, info);
  }
  if (is_fault && (action.flags & SA_RESETHAND) != 0) actions[signal].handler = nullptr;
  const pid_t vfork_parent = self.vfork_parent;
  if (vfork_parent == 0) return action.handler(signal, info, context);
  // The vfork may be yet to happen, and a call from the handler would take it for finished.
  action.handler(signal, info, context);
  self.vfork_parent = vfork_parent;
}

void wrap_installed(int signal) {
  Action installed{};
  if (exchange_action(signal, nullptr, &installed) != 0 || !needs_wrapper(signal, installed)) return;
  actions[signal] = installed;
  const Action replacement = wrapped(signal, installed);
  exchange_action(signal, &replacement, nullptr);
}

long replace_action(int signal, const Action& wanted, Action& previous) {
  // A vfork child has its own actions in the kernel, but our table is its parent's.
  if (in_vfork_child() || !needs_wrapper(signal, wanted)) {
    const long result = exchange_action(signal, &wanted, &previous);
    if (previous.handler == wrapper) previous = actions[signal];
    return result;
  }
  const Locked locked(process.mutex);
  const Action replaced = actions[signal], replacement = wrapped(signal, wanted);
  actions[signal] = wanted;
  const long result = exchange_action(signal, &replacement, &previous);
  if (previous.handler == wrapper) previous = replaced;
  return result;
}

}  // namespace

void start_signals(bool wrap_existing) {
  for (int signal = 1; signal <= kSignalCount; ++signal) {
    if (wrap_existing || (bit(signal) & kFaults) != 0) wrap_installed(signal);
  }
}

Frame::Wait heed_ending_signals() {
  Frame::Wait wait = Frame::Wait::kLong;
  if (!self.holding.load(std::memory_order_relaxed)) return wait;
  uint64_t pending = 0;
  raw_syscall(SYS_rt_sigpending, &pending, sizeof pending);
  for (pending &= fs::kEndingSignals & ~self.program_mask; pending != 0; pending &= pending - 1) {
    const int signal = std::countr_zero(pending) + 1;
    Action action{};
    exchange_action(signal, nullptr, &action);
    if (action.is_function()) {
      const bool restarts = (action.flags & SA_RESTART) != 0 && wait != Frame::Wait::kInterrupted;
      wait = restarts ? Frame::Wait::kToRestart : Frame::Wait::kInterrupted;
    } else {
      const uint64_t unblocked = bit(signal);
      raw_syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &unblocked, nullptr, sizeof unblocked);
    }
  }
  return wait;
}

long call_kernel_cancellably(const hook::Call& call) {
  static_assert(kPassOn == LONG_MIN);
  return run_outside([&] {
    return headpond_blocking_call(call.args[0], call.args[1], call.args[2], call.number, &self.cancelled);
  });
}

long set_signal_action(const Request& request) {
  const int signal = request.argument<int>(0);
  if (signal < 1 || signal > kSignalCount || request.argument<size_t>(3) != sizeof(uint64_t)) return kPassOn;
  Action previous{};
  long result;
  if (const auto* wanted = request.argument<const Action*>(1)) {
    const Action copy = *wanted;
    std::atomic_signal_fence(std::memory_order_seq_cst);  // Fault here, if at all, and not under the lock.
    result = replace_action(signal, copy, previous);
  } else {
    result = exchange_action(signal, nullptr, &previous);
    if (previous.handler == wrapper) previous = actions[signal];
  }
  if (auto* out = request.argument<Action*>(2); result == 0 && out != nullptr) *out = previous;
  return result;
}

}  // namespace headpond::client
