// Starting programs without FUSE, where the kernel cannot read the buffer.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "client/request.h"

namespace headpond::client {

// A script in the buffer. The kernel need only run its interpreter, which reads it through the preload.
class Script {
 public:
  static constexpr size_t kHeadBytes = 256;  // As much as Linux reads.

  Script() {}  // Leaves the arrays alone: most programs are no scripts.
  Script(const Script&) = delete;
  Script& operator=(const Script&) = delete;
  ~Script() { unmap_memory(many_words_, word_count_); }

  // Takes the interpreter and its argument from what follows "#!". False if it names none.
  bool parse(std::string_view head);

  // The execve that starts the interpreter, given the one that named the script. It points into this object.
  std::optional<hook::Call> call_for(const hook::Call& original);

 private:
  std::array<char, kHeadBytes> line_;
  const char* argument_ = nullptr;
  std::array<const char*, 64> few_words_;
  const char** many_words_ = nullptr;
  size_t word_count_ = 0;
};

// Refuses a buffer file as execve would. Otherwise says whether it is a script, which `script` now holds.
fs::Result<bool> examine_program(fs::Node node, Script* script);

// Warns if an execve gives buffer files to a program that will have no preload. Its own errors would mislead.
void warn_if_cut_off(const hook::Call& call);

}  // namespace headpond::client
