// Runs a buffer's transfers, and knows which are under way.
#pragma once

#include <functional>
#include <map>

#include "services/staging/transfer.h"

namespace headpond::services {

enum class Direction { kIn, kOut };

// Whether the one who asked has gone, so that the work should end.
using Abandoned = std::function<bool()>;

// Any thread may use it.
class Stager {
 public:
  Stager(fs::Volume& volume, fs::Holder holder, const std::string& mount_path);

  // Adds to the reply's totals. If the transfer fails, sets the reply's status and adds lines to its message.
  bool run(Direction direction, const Route& route, const Abandoned& abandoned, Reply& reply);

  void cancel_all();  // Also those that have yet to start.
  std::vector<TransferStatus> running() const;
  bool buffer_has(const std::string& path);

 private:
  struct Running {
    Direction direction;
    Transfer* transfer;
  };

  const std::unique_ptr<Store> host_;
  const std::unique_ptr<Store> volume_;
  const std::string identity_;
  mutable std::mutex mutex_;
  std::map<unsigned, Running> running_;  // Each has the lowest number that was free.
  std::atomic<bool> cancelled_ = false;
};

}  // namespace headpond::services
