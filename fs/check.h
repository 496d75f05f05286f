// The offline verifier. It trusts nothing that it reads.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace headpond::fs {

struct CheckReport {
  // Why the pool could not be checked at all (missing, in use, not a volume, newer format), or empty.
  std::string refusal;

  std::vector<std::string> problems;  // The first hundred, each a sentence.
  uint64_t problem_count = 0;
  bool repaired = false;        // There were problems, and none is left.
  bool stopped_cleanly = true;  // False is no problem: opening the pool finishes what was under way.

  uint64_t files = 0;  // All but directories.
  uint64_t directories = 0;
  uint64_t used_bytes = 0;
  uint64_t size_bytes = 0;
  uint64_t spilled_bytes = 0;
};

// Without `repair` the pool is not written. With it, what cannot be trusted is dropped, and what has lost its
// name is put in lost+found. What was in a spill file that is missing from its directory, cut short or
// foreign gives EIO from then on. One that is only out of reach is a reason for refusal.
CheckReport check(const std::string& pool_path, bool repair);

class Survey;

// What a survey of `pool` has found.
void summarize(const char* pool, const Survey& survey, uint64_t malformed_intents, CheckReport& report);

}  // namespace headpond::fs
