// State that is made for a file when it is first needed. Any thread may use it.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "fs/sharing.h"

namespace headpond::services::locks {

template <typename State>
class ByFile {
 public:
  std::shared_ptr<State> get(fs::GlobalId id) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<State>& state = states_[id];
    if (!state) state = std::make_shared<State>();
    return state;
  }

  std::shared_ptr<State> find(fs::GlobalId id) {
    const std::lock_guard lock(mutex_);
    const auto found = states_.find(id);
    return found != states_.end() ? found->second : nullptr;
  }

  std::shared_ptr<State> take(fs::GlobalId id) {
    const std::lock_guard lock(mutex_);
    const auto entry = states_.extract(id);
    return entry ? entry.mapped() : nullptr;
  }

 private:
  std::mutex mutex_;
  std::map<fs::GlobalId, std::shared_ptr<State>> states_;
};

}  // namespace headpond::services::locks
