// Ways to stop a call part way: at a chosen step, for good or for a while.
#pragma once

#include <functional>

#include "fs/testing/test_volume.h"

namespace headpond::fs::testing {

using Call = std::function<void(User&)>;
inline constexpr uint64_t kNever = UINT64_MAX;

// Runs `call` in a thread that ends, holding all it has, after that many stores. Returns whether it ended so.
bool thread_dies_after(Volume& volume, uint64_t stores, const Call& call);

// A child process that runs `call`, and sends itself `signal` after that many stores.
class Child {
 public:
  Child(Volume& volume, uint64_t stores, int signal, const Call& call);
  Child(const Child&) = delete;
  ~Child();

  // Waits until it stops or ends. Returns the signal that did it, or 0 if the call returned.
  int wait();
  int resume_and_wait();

 private:
  pid_t pid_;
};

// Runs `first` in this thread up to that load or store, and then `second` in another, until it returns or has
// to wait for a lock. Then both run to their ends. Returns false, without running `second`, if `first` has
// fewer steps.
bool interleave(uint64_t steps, const std::function<void()>& first, const std::function<void()>& second);

}  // namespace headpond::fs::testing
