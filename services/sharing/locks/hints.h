// Sends the messages that nobody waits for, and that may be lost.
#pragma once

#include "services/net/workers.h"
#include "services/sharing/locks/messages.h"

namespace headpond::services::locks {

class Hints {
 public:
  explicit Hints(Seats& seats) : seats_(seats) {}
  ~Hints() { workers_.stop(); }

  void send(Seat seat, Method method, GlobalId id) {
    workers_.add([this, seat, method, id] {
      File file;
      write(id, file);
      try {
        seats_.call<Nothing>(seat, method, file, {.deadline = deadline_in(std::chrono::seconds(1))});
      } catch (const Failure&) {
        return;
      }
    });
  }

 private:
  Seats& seats_;
  Workers workers_;
};

}  // namespace headpond::services::locks
