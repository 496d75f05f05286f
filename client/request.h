// A system call on its way to a handler, and the row of the dispatch table that sent it there.
#pragma once

#include <climits>
#include <span>

#include "client/hook/hook.h"
#include "client/kernel.h"
#include "client/user_memory.h"
#include "fs/types.h"

namespace headpond::client {

// A handler returns what the kernel would (a negative errno on failure), or one of these.
inline constexpr long kPassOn = LONG_MIN;       // Not ours after all: libc makes the call.
inline constexpr long kRestart = LONG_MIN + 1;  // Deliver the held signal, then serve the call again.

// The arguments, by position, that name a file: a path, a descriptor, or a path relative to a descriptor.
struct Operand {
  int8_t descriptor = -1;
  int8_t path = -1;

  constexpr bool exists() const { return descriptor >= 0 || path >= 0; }
  constexpr int last() const { return std::max(descriptor, path); }
};

class Request;

struct Rule {
  // Reasons to run the handler, besides an operand that may be ours.
  enum Trait : uint8_t {
    kAlways = 1,
    kMakesDescriptor = 2,  // If there are spares. They are released before the kernel gets the call.
    kSeesSpares = 4,       // If there are spares or open descriptors. The handler deals with them.
    kTouchesMemory = 8,    // If the first two arguments span a mapping of ours.
    kCloses = 16,          // No reason, but the table must learn that a number comes free.
    kFollowsVfork = 32,    // No reason either: coming to the dispatcher clears away a vfork child's overlay.
  };

  long (*handler)(const Request&) = nullptr;
  Operand first;
  Operand second;
  uint8_t traits = 0;
  int8_t flags_argument = -1;  // Where the AT_ flags are, if the call takes any.
  uint16_t implied_flags = 0;  // The AT_ flags that the call stands for: lstat is stat with one of them.
};

class Request {
 public:
  Request(const hook::Call& call, const Rule& rule) : call(call), rule(rule) {}

  // A pointer is good for one object, or for reading a string. See user_pointer.
  template <typename T>
  T argument(int index) const {
    if constexpr (std::is_pointer_v<T>) {
      return user_pointer(reinterpret_cast<T>(call.args[index]));
    } else {
      return static_cast<T>(call.args[index]);
    }
  }

  template <typename T>
  std::span<T> array(int index, size_t count) const {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): it may be a list of pointers.
    return {user_pointer(reinterpret_cast<T*>(call.args[index]), count * sizeof(T)), count};
  }

  // Counting from the end of the first operand, where chmod, fchmod and fchmodat agree.
  template <typename T>
  T after_operand(int index) const {
    return argument<T>(rule.first.last() + 1 + index);
  }

  int descriptor(Operand operand) const {
    return operand.descriptor < 0 ? AT_FDCWD : argument<int>(operand.descriptor);
  }

  int flags() const {
    return rule.implied_flags | (rule.flags_argument < 0 ? 0 : argument<int>(rule.flags_argument));
  }

  const hook::Call& call;
  const Rule& rule;
};

inline long as_result(fs::Status status) { return -static_cast<long>(status); }

template <typename T>
long as_result(const fs::Result<T>& result) {
  return result ? static_cast<long>(*result) : as_result(result.error());
}

// Requires the gate to be closed, since the kernel follows the program's pointers with this thread's rights.
[[gnu::always_inline]] inline long call_kernel(const hook::Call& call) {
  const auto& args = call.args;
  return hook::raw_syscall6(call.number, args[0], args[1], args[2], args[3], args[4], args[5]);
}

}  // namespace headpond::client
