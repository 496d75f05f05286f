// Sends the system calls that the loaded libc makes to one function. docs/hook.md says what it does not see.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace headpond::hook {

// One system call, as libc was about to make it.
struct Call {
  long number;               // Through syscall() it can be any int.
  std::array<long, 6> args;  // Whole registers: the upper half of an `int` is undefined.
  long result;               // As the kernel's: a negative errno on failure.
};

enum class Verdict : uint8_t {
  // libc's own `syscall` instruction runs, with the registers that it had, so cancellation, restarts
  // and vfork behave as without us. Changes to the Call are ignored.
  kPass,
  // The kernel is skipped, and libc sees Call::result.
  kDone,
};

// Runs on the caller's stack, below its red zone. May use any general or vector register, and may itself make
// raw system calls, fork among them. A libc function that it calls is hooked like any other caller. It must
// leave errno alone. Unwinding from inside it (thread cancellation, a debugger) reaches libc's frames.
using Dispatcher = Verdict (*)(Call&);

// For the Call that a dispatcher was given: the word on top of libc's stack. In a wrapper with no frame, such
// as statfs, that is the address that it returns to.
inline uintptr_t top_of_stack(const Call& call) {
  constexpr size_t kDistance = 128 + 2 * sizeof(void*) + 128;  // The trampoline's frame, and the red zone.
  return *reinterpret_cast<const uintptr_t*>(reinterpret_cast<uintptr_t>(&call) + kDistance);
}

// Patches every site that can make one of `numbers`, syscall() included. A site whose number is known
// only at run time also brings other calls to the dispatcher. Call once, from a shared library's constructor.
// `cache_directory`, which may be null and is not created, keeps the patch plan of a libc for later
// processes. Returns null, or why nothing was patched, as text for the user.
const char* install(Dispatcher dispatcher, std::span<const uint16_t> numbers, const char* cache_directory);

}  // namespace headpond::hook
