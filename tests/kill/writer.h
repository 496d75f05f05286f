// A process that changes shared directories and files without pause, and checks what it reads.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

namespace headpond::kill_test {

inline constexpr int kDirectories = 3;

// One for each writer, in shared memory. A writer that replaces a killed one takes over its slot.
struct Slot {
  int index;
  std::atomic<uint64_t> operations;
  std::atomic<uint64_t> token;  // Counts the renames of the slot's token that have returned.
};

// A slot's token is one file, which moves to another directory with each count.
std::string token_path(const Slot& slot, uint64_t count);

// Prints the message and errno's meaning, and exits with 1.
[[noreturn]] void fail(const std::string& message);

// Works under the working directory.
[[noreturn]] void write_until_killed(Slot& slot, uint64_t seed);

}  // namespace headpond::kill_test
