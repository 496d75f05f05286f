// The side of a node whose processes lock a file, which its home is too. The node's list of locks is the
// truth of what it holds. Its leases may be forgotten at any time, so nothing here is logged.
#pragma once

#include <condition_variable>

#include "services/sharing/leases.h"
#include "services/sharing/locks/by_file.h"
#include "services/sharing/locks/messages.h"

namespace headpond::services::locks {

// Any thread may use it.
class Locker {
 public:
  using Publish = std::function<fs::Status(fs::Node, Deadline)>;

  Locker(fs::Volume& volume, Seats& seats, Leases& leases, Publish publish);

  fs::Status answer(Inquiry& inquiry);
  void forget(GlobalId id) { files_.take(id); }

 private:
  // Lets many processes wait for one range with the messages of one.
  struct Refusal {
    LockRange wanted;
    Deadline expiry;
  };
  struct Leased {
    std::mutex mutex;
    std::condition_variable has_verdict;
    std::vector<LockRange> ranges;
    std::vector<Refusal> refusals;
    uint64_t request = 0;                    // The one that is under way.
    bool recalled = false, invited = false;  // Since it was sent.
    AskingCall last_granted;
  };

  std::optional<fs::Status> answer_from_memory(Leased& file, Inquiry& inquiry);
  Verdict ask_home(Leased& file, std::unique_lock<std::mutex>& lock, GlobalId id,
                   const fs::LockQuestion& question, Deadline deadline);
  Kept give_up(const Recall& recall, Deadline deadline);
  void drop_leases(GlobalId id, fs::Node node, uint64_t last_request);
  void on_invitation(GlobalId id);

  fs::Volume& volume_;
  Seats& seats_;
  Leases& leases_;
  const Publish publish_;
  std::atomic<uint64_t> requests_ = 0;
  ByFile<Leased> files_;
  std::vector<Service> services_;
};

}  // namespace headpond::services::locks
