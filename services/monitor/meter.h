// What the volume's own counters do not tell: the peak of its use, and the sums of its transfers.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <mutex>

#include "services/buffer/transfers.h"
#include "services/monitor/types.h"

namespace headpond::services {

// Any thread may use it. The figures are in a mapped file, so the next daemon carries on from them. It loses
// only what the transfers under way had done.
class Meter {
 public:
  using Gauge = std::function<TransferStatus()>;

  // A transfer counts as far as it has come while this lives, and for good afterwards.
  class Attendance {
   public:
    Attendance(Meter& meter, Gauge gauge);
    Attendance(const Attendance&) = delete;
    ~Attendance();

   private:
    Meter& meter_;
    std::list<Gauge>::iterator place_;
  };

  // If the file cannot be had, the figures last only as long as this daemon.
  explicit Meter(const std::string& path);
  Meter(const Meter&) = delete;
  ~Meter();

  void note_use(uint64_t used_bytes) const;
  Usage usage() const;

 private:
  struct Figures {
    uint64_t version;
    std::atomic<uint64_t> peak_used_bytes;
    Staged staged[3];
  };

  Figures unsaved_{};
  Figures* figures_ = &unsaved_;
  mutable std::mutex mutex_;  // For `staged` and the gauges.
  std::list<Gauge> gauges_;
};

}  // namespace headpond::services
