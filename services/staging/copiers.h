// The threads that copy a transfer's items, and the bounded queue in front of them.
#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "services/staging/file_copy.h"

namespace headpond::services {

class Copiers {
 public:
  explicit Copiers(HardLinks& links);
  ~Copiers();  // Waits until all that was added is done.

  // For anything but a directory. Waits while the queue is full.
  void add(Item item);

 private:
  // An item to begin, or a large file to help with.
  struct Task {
    Item item;
    std::shared_ptr<FileCopy> file;
  };

  void hire();
  void work();
  std::optional<Task> take(bool was_busy);
  std::shared_ptr<FileCopy> begin(const Item& item);

  HardLinks& links_;
  const unsigned thread_count_;
  const size_t batch_files_;

  std::mutex mutex_;
  std::condition_variable has_task_;
  std::condition_variable has_room_;
  std::deque<Task> queue_;
  unsigned busy_ = 0;
  bool closed_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace headpond::services
