// Barriers over a tree of the members, so that no node hears from more than a few. Word that a subtree has
// come goes up, and the release comes down. Those below a node that is excused turn to the one above it.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>

#include "services/group/rendezvous.h"

namespace headpond::services {

namespace wire {
class BarrierNews;
}

// Any thread may use it.
class Barriers {
 public:
  using Excused = std::function<bool(const std::string&)>;

  Barriers(Group& group, const Rendezvous& rendezvous);

  // Requires the members.
  bool pass(const std::string& name, Deadline deadline, const Excused& excused,
            const std::function<bool()>& abandon);
  void release(const std::string& name);  // An earlier daemon has passed it.
  std::vector<std::string> awaited(const std::string& name);

  void say_farewell();
  std::vector<std::string> excused_so_far();

  // The barrier that every daemon comes to when it starts.
  static constexpr const char* kArrival = "";

 private:
  struct State {
    std::set<std::string> gathered;
    std::vector<std::string> awaited;
    bool is_released = false;
  };
  struct Neighbours {
    std::string above;  // Empty at the top.
    std::vector<std::string> below;
  };

  Neighbours neighbours(const Excused& excused);
  void tell(const std::string& node, const wire::BarrierNews& news, Deadline deadline,
            const std::function<bool()>& abandon = {});
  bool hear(const std::string& node, const wire::BarrierNews& news);

  Group& group_;
  const Rendezvous& rendezvous_;
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t changes_ = 0;
  std::map<std::string, State> states_;
  std::set<std::string> left_;
  std::set<std::string> excused_;
  Service service_;
};

}  // namespace headpond::services
