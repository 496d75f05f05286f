// All that the client remembers, by who shares it: a process, a descriptor table, a thread, a call.
// Everything is constant-initialized and never destroyed, so other libraries' constructors and destructors
// may use the buffer.
//
// Locks are taken in this order: the descriptor table's, the mappings', the process's.
#pragma once

#include "client/descriptor_table.h"
#include "client/workspace.h"
#include "fs/session.h"

namespace headpond::client {

// What a vfork child has apart from its parent, though they share memory.
struct Context {
  DescriptorTable descriptors;

  // The working directory, if it is in the buffer. Changed under the table's mutex.
  std::atomic<fs::Node> directory_node{fs::Node::kNone};
  fs::Description directory = fs::Description::kNone;
  // If it is above the mount path instead: where in that path the way down from it begins. Otherwise 0.
  std::atomic<uint32_t> way_to_mount{0};
  // Or this: the kernel has it through FUSE, and we have not yet had to ask which it is.
  static constexpr uint32_t kUndiscovered = UINT32_MAX;

  std::atomic<mode_t> umask{0};
};

struct Process {
  Context context;
  fs::Volume volume;
  Mutex mutex;  // Guards attaching, the making of the holder, and signal actions.
  fs::Holder holder = fs::Holder::kNone;
  pid_t pid = 0;  // Set with the holder.
  bool hooked = false;
  std::atomic<bool> attached{false};
  std::atomic<bool> has_record_locks{false};  // It may have.
  std::atomic<bool> watches_growth{false};    // See growth.h.
  std::atomic<bool> uses_ring{false};         // It may use io_uring, so each file that it opens gets a twin.
  std::atomic<bool> has_shared_tree{false};   // Known once it has attached.
};

// One call that is being served. The way out lets go of what it lists, also after a fault.
struct Frame {
  void* recovery[5];  // For __builtin_longjmp.
  DescriptorTable::Slot* used = nullptr;
  unsigned borrowed_count = 0;
  enum class Wait : uint16_t { kShort, kLong, kInterrupted, kToRestart };
  Wait wait = Wait::kShort;     // For the daemon.
  bool waits_for_lock = false;  // Which any signal may interrupt.
  std::array<fs::Description, 4> borrowed;
};

struct Thread {
  Frame* frame = nullptr;  // Set while inside a call.
  Context* context;        // The process's, or in a vfork child `overlay`.
  Workspace* workspace = nullptr;
  pid_t vfork_parent = 0;  // From just before a vfork until the parent's next call.
  bool connected = false;  // The session has begun, the holder exists and the credentials are current.

  // A signal has come during this call. All signals are blocked until the way out puts the mask back.
  std::atomic<bool> holding{false};
  bool held_signal_restarts = false;
  uint64_t program_mask = 0;
  std::atomic<bool> cancelled{false};  // It has had the signal of pthread_cancel.

  fs::Session session;
  fs::Credentials credentials;       // As the kernel has them, for each thread.
  fs::Credentials real_credentials;  // What access() checks.
  std::array<gid_t, 32> few_groups{};
  gid_t* many_groups = nullptr;

  uintptr_t retried_fault = 0;
  Context overlay;
};

inline constinit Process process;
[[gnu::tls_model("initial-exec")]] inline constinit thread_local Thread self{.context = &process.context};

inline Context& context() { return *self.context; }
inline DescriptorTable& descriptors() { return self.context->descriptors; }
inline bool in_vfork_child() { return self.context != &process.context; }

}  // namespace headpond::client
