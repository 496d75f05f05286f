// The protection key that the pool and the state carry. It is open only on a thread that is inside a call,
// from the call's connect() on, so a call that turns out not to be ours never pays for it.
//
// The register is the only record of whether it is open. The kernel keeps that right through signal handlers,
// which start with every key closed, and through fork and vfork. The bits of other keys are never changed.
#pragma once

#include <csignal>
#include <cstdint>

namespace headpond::client {

// Set before the hook is installed, and constant afterwards.
struct Key {
  int number = 0;        // 0 while the gate is off.
  uint32_t denials = 0;  // Its two bits in the register.
  uint32_t closed = 0;   // The one that denies all access, as in a new process or a signal handler.
};
inline constinit Key key;

// Takes a key, if the machine has any. At the start, it comes before the program can take them all, or leave
// one open on some thread.
void claim_key(bool at_start);

[[gnu::always_inline]] inline uint32_t read_key_rights() {
  uint32_t rights;
  asm volatile("rdpkru" : "=a"(rights) : "c"(0) : "rdx");
  return rights;
}

[[gnu::always_inline]] inline void write_key_rights(uint32_t rights) {
  asm volatile("wrpkru" : : "a"(rights), "c"(0), "d"(0) : "memory");
}

// Only inside a call.
[[gnu::always_inline]] inline void open_gate() {
  if (key.number == 0) return;
  const uint32_t rights = read_key_rights();
  if ((rights & key.denials) != 0) write_key_rights(rights & ~key.denials);
}

// Returns whether it was open.
[[gnu::always_inline]] inline bool close_gate() {
  if (key.number == 0) return false;
  const uint32_t rights = read_key_rights();
  if ((rights & key.closed) != 0) return false;
  write_key_rights(rights | key.closed);
  return true;
}

// Whether a fault is that of an instruction which the gate has stopped.
bool met_closed_gate(int signal, const siginfo_t& info);

// Says what such an instruction tried to do. From the signal handler, outside any call.
void report_stray_access(const siginfo_t& info, const ucontext_t& context);

}  // namespace headpond::client
