// Damages a pool in the way that a string of bytes says, for the seeded test and for the fuzzer.
#pragma once

#include "fs/testing/pool_image.h"
#include "fs/testing/test_volume.h"

namespace headpond::fs::testing {

// Nothing, if every file can be looked at and removed, and the space then serves new ones.
std::string faults_in_use(Volume& volume);

class DamageTrial {
 public:
  DamageTrial();

  // Each kStepBytes of the recipe make one change to a sound pool. Checking and opening it must then agree,
  // and unless it is refused with a reason, a repair must leave a volume that is clean and works. Returns
  // what went wrong, or nothing.
  std::string run(std::span<const uint8_t> recipe);
  static constexpr size_t kStepBytes = 12;

  unsigned refused = 0, repaired = 0;

 private:
  void spoil(char* pool, std::span<const uint8_t> step);

  Scratch scratch_;
  const std::string path_ = scratch_ / "pool";
  PoolImage image_{path_, kMinPoolBytes};
  std::vector<uint64_t> words_;  // Offsets of the metadata's words that are in use.
  uint64_t cut_at_ = 0;
};

}  // namespace headpond::fs::testing
