// The vocabulary of the volume's interface. Nothing in fs/ throws or changes errno, and nothing outside
// the pool's keeper (pool.h, check.h) allocates memory.
#pragma once

#include <sys/types.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

namespace headpond::fs {

inline constexpr size_t kMaxNameBytes = 255;
inline constexpr size_t kMaxPathBytes = 4096;  // With the terminating zero, as PATH_MAX.
inline constexpr uint64_t kMaxFileBytes = INT64_MAX;
inline constexpr uint64_t kBlockBytes = 4096;

// An errno value, or one of the two below.
struct Error {
  int code;
};
inline constexpr int kLeftVolume = 1000;   // See Path.
inline constexpr int kSpecialFile = 1001;  // A FIFO, socket or device, which only the kernel can open.

// Zero, or an error code.
using Status = int;

template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(value) {}
  Result(Error error) : value_(), error_(error.code) {}

  explicit operator bool() const { return error_ == 0; }
  Status error() const { return error_; }
  const T& operator*() const { return value_; }
  const T* operator->() const { return &value_; }

 private:
  T value_;
  int error_ = 0;
};

// One life of one inode. It holds no reference: once the inode is gone, calls on it give ENOENT. Never 0
// or 1.
enum class Node : uint64_t { kNone = 0 };

// An open file description: offset, flags and locks, shared by every holder that has a reference to it.
enum class Description : uint64_t { kNone = 0 };

// Who has references to descriptions, and owns record locks: a process, as a rule. See holder.h.
enum class Holder : uint32_t { kNone = 0 };

struct Credentials {
  uid_t uid = 0;
  gid_t gid = 0;
  std::span<const gid_t> groups;
  bool privileged = false;  // Passes permission checks as root does.

  bool in_group(gid_t group) const {
    return group == gid || std::ranges::find(groups, group) != groups.end();
  }
};

// Nanoseconds since 1970. Times outside the years 1678 to 2261 are clamped.
using Time = int64_t;

// Refers to a callable, without owning it or allocating.
template <typename Signature>
class Callback;
template <typename R, typename... Args>
class Callback<R(Args...)> {
 public:
  template <typename F>
    requires std::is_invocable_r_v<R, const F&, Args...>
  Callback(const F& function)
      : function_(&function), call_([](const void* target, Args... args) -> R {
          return (*static_cast<const F*>(target))(args...);
        }) {}

  R operator()(Args... args) const { return call_(function_, args...); }

 private:
  const void* function_;
  R (*call_)(const void*, Args...);
};

class Session;

}  // namespace headpond::fs
