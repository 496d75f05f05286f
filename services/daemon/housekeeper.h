// The daemon's background work on the volume: tidying up after dead processes, backing the pool, and
// copying for writers on other NUMA nodes.
#pragma once

#include <condition_variable>
#include <functional>
#include <thread>
#include <vector>

#include "fs/pool.h"
#include "services/base/descriptor.h"
#include "services/monitor/meter.h"

namespace headpond::services {

class Housekeeper {
 public:
  Housekeeper(fs::Pool& pool, const Meter& meter);
  ~Housekeeper();

  // Space is about to be used.
  void expect_allocation();

  // Backs the whole pool, on several threads, unless `abandoned` comes true first.
  fs::Status back_everything(const std::function<bool()>& abandoned);

 private:
  void reap();
  void back_ahead(const std::stop_token& stop);

  fs::Pool& pool_;
  const Meter& meter_;
  Descriptor stop_;
  std::mutex mutex_;
  std::condition_variable_any woken_;
  bool expecting_ = false;
  std::vector<std::jthread> delegates_;
  std::jthread backer_;
  std::jthread reaper_;
};

}  // namespace headpond::services
