// Notices a node that was started with no shared tree in a group that has one. A group that meets in a
// directory refuses such a node at once. One with a host file has no place to note its terms in.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace headpond::services {

class Group;

// Every member does this.
void announce_sharing(Group& group, bool is_shared);

// For a member with a shared tree. It asks the next in the roster, until that has one too.
class Agreement {
 public:
  explicit Agreement(Group& group);

  std::string error() const;  // Empty, unless it has found one.
  void stop();

 private:
  void watch(Group& group, const std::stop_token& stop);

  mutable std::mutex mutex_;
  std::condition_variable_any stopped_;
  std::string error_;
  std::jthread watcher_;
};

}  // namespace headpond::services
