// Shows the arbiter that this buffer is there, and has the primaries replaced that it says are not.
#pragma once

#include "services/failover/takeovers.h"

namespace headpond::services {

// For one thread.
class Monitor {
 public:
  Monitor(const BufferParts& parts, Arbiter& arbiter, Bulletin& bulletin, Takeovers& takeovers,
          std::function<void()> fence);

  // Call it often. It asks the arbiter only what is open, or everything if that says it `has_changed`.
  void look(bool has_changed);
  bool is_registered() const { return registered_; }  // Any thread may ask.

 private:
  struct Watched {
    Standing standing;
    bool was_present = false;  // In this epoch.
    std::optional<Deadline> expected_by;
  };

  void look_at(const HeldReplica& replica, Watched& watched);
  void look_at_members();
  std::string entry_of(const std::string& node) const;

  const BufferParts& parts_;
  Arbiter& arbiter_;
  Bulletin& bulletin_;
  Takeovers& takeovers_;
  const std::function<void()> fence_;
  const std::string volume_;
  const uint64_t epoch_;
  const std::chrono::seconds grace_;
  std::atomic<bool> registered_ = false;
  std::map<uint64_t, Watched> watched_;
};

}  // namespace headpond::services
