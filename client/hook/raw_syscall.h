// A system call that does not go through libc, so the hook never sees it and errno stays as it is.
#pragma once

#include <cstddef>
#include <type_traits>

namespace headpond::hook {

// Returns the kernel's result: a negative errno on failure.
[[gnu::always_inline]] inline long raw_syscall6(long number, long a0, long a1, long a2, long a3, long a4,
                                                long a5) {
#if defined(__x86_64__)
  long result;
  register long r10 asm("r10") = a3;
  register long r8 asm("r8") = a4;
  register long r9 asm("r9") = a5;
  asm volatile("syscall"
               : "=a"(result)
               : "a"(number), "D"(a0), "S"(a1), "d"(a2), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return result;
#elif defined(__aarch64__)
  register long x8 asm("x8") = number;
  register long x0 asm("x0") = a0;
  register long x1 asm("x1") = a1;
  register long x2 asm("x2") = a2;
  register long x3 asm("x3") = a3;
  register long x4 asm("x4") = a4;
  register long x5 asm("x5") = a5;
  asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  return x0;
#else
#error "raw_syscall6 is not written for this architecture"
#endif
}

template <typename T>
[[gnu::always_inline]] inline long syscall_argument(T value) {
  if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
    return reinterpret_cast<long>(value);
  } else {
    return static_cast<long>(value);
  }
}

// Takes up to six integers or pointers: raw_syscall(SYS_write, fd, text, size).
template <typename... Args>
[[gnu::always_inline]] inline long raw_syscall(long number, Args... args) {
  static_assert(sizeof...(Args) <= 6);
  const long words[6] = {syscall_argument(args)...};
  return raw_syscall6(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

// Tells an error from a result that may look negative, such as an address from mmap.
constexpr bool failed(long result) { return static_cast<unsigned long>(result) > -4096UL; }

}  // namespace headpond::hook
