// A volume with a cold tier, and one thread that answers its questions as the daemon would.
#pragma once

#include <thread>

#include "fs/spill_tier.h"
#include "fs/testing/test_volume.h"

namespace headpond::fs::testing {

class SpillingVolume : public TestVolume {
 public:
  explicit SpillingVolume(bool flushes = false);
  ~SpillingVolume() { stop_daemon(); }

  // Returns why not, or nothing. With no directory, the pool has to know its file.
  std::string start_daemon(const std::string& directory);
  void stop_daemon();  // As if it were killed.

  void spill_all(Session& session);
  uint64_t bytes_on_disk() const;  // Of the spill file, without its header.

  Scratch cold;
  std::unique_ptr<ColdTier> tier;
  std::atomic<unsigned> max_level = kMaxRunLevel;  // Of what is brought back.

 private:
  void answer_all();
  Status answer(Session& session, const Ask& ask);

  std::atomic<bool> stopping_ = false;
  std::thread clerk_;
};

}  // namespace headpond::fs::testing
