// What the processes of one run share. They take turns, so only one of them uses it at a time.
#pragma once

#include <semaphore.h>
#include <sys/types.h>

#include <array>
#include <climits>
#include <cstdint>

namespace headpond::differential {

// Steps use descriptors below this. Above lie the board's, and then the two ends of each worker's mailbox.
inline constexpr int kBoardDescriptor = 128;
inline constexpr size_t kMostWorkers = 9;

constexpr int mailbox_input(size_t worker) { return kBoardDescriptor + 1 + 2 * static_cast<int>(worker); }
constexpr int mailbox_output(size_t worker) { return mailbox_input(worker) + 1; }

// Which of a run's processes have the preload.
enum class Routes { kPreload, kMount, kMixed };

// Who would serve a descriptor in a buffer. The reference's run keeps track too, to make the same choices.
enum class Origin : uint8_t {
  kClosed,
  kPreload,
  kMount,
  kLent,  // The mount, but the preload opened it and may have it still.
};

// What a run may try.
struct Features {
  bool direct_io, user_xattrs, fchmodat2;  // tmpfs has them only since Linux 6.6.
  bool mounted;                            // The kernel can reach the subject.
  bool other_users;                        // We may become another user, who can reach both sides.
};

struct Worker {
  pid_t pid;  // 0 if the place is free.
  bool preloaded;
  bool visiting;    // Its parent is waiting for it to end.
  bool has_locked;  // It has set or cleared a record lock of its own.
  sem_t turn, done;
  enum class Order { kStep, kExit, kDie, kClearUp } order;
  uint64_t steps_left;
  std::array<Origin, kBoardDescriptor> origins;
};

// Lies in shared memory, so that it outlives a run that crashes or hangs.
struct Board {
  char root[PATH_MAX];
  char preload[PATH_MAX];  // The value of LD_PRELOAD.
  bool in_buffer;
  Features features;
  Routes routes;
  size_t most_residents;
  unsigned patience_seconds;

  uint64_t random_state;
  std::array<unsigned, 64> weights;  // Of all_steps().
  ino_t root_inode;                  // 0 until the first worker has made it.
  uint64_t removals;                 // Grows whenever a process may come to hold a file that has no name.
  bool has_lent_appender;            // The kernel has been given a descriptor of the preload's with O_APPEND.
  std::array<Worker, kMostWorkers> workers;
  std::array<Origin, kMostWorkers> mail;  // Of the descriptor in each mailbox.

  size_t length;
  char transcript[size_t{1} << 28];
};

}  // namespace headpond::differential
