// What this daemon has put where. File times move in steps of milliseconds, in which a buffer writes
// thousands of files, so an equal size and time do not show that a copy is of this file and not of its
// neighbour.
#pragma once

#include <mutex>
#include <unordered_map>

#include "services/staging/store.h"

namespace headpond::services {

// Any thread may use it. It keeps hashes only, and only so many.
class Ledger {
 public:
  enum class Finding {
    kNothing,  // This buffer has put nothing there.
    kThis,     // It put this version there.
    kOther,
    kUnknown,
  };

  // A daemon that follows another does not know all that was done.
  explicit Ledger(bool knows_all) : knows_all_(knows_all) {}

  void note(const std::string& destination, const Store::Version& version);
  Finding find(const std::string& destination, const Store::Version& version) const;

 private:
  static constexpr size_t kMaxEntries = 2'000'000;  // About 80 MiB.

  mutable std::mutex mutex_;
  std::unordered_map<uint64_t, uint64_t> versions_;
  bool knows_all_;
};

}  // namespace headpond::services
