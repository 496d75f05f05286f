// How far a transfer has come and what went wrong in it, and the switch that ends it.
#pragma once

#include <atomic>
#include <mutex>

#include "services/buffer/transfers.h"

namespace headpond::services {

// Any thread may use it.
class Tally {
 public:
  static constexpr size_t kMaxReportedFailures = 10;

  void fail(const std::string& line);
  void fail_unlisted(uint64_t count, const std::string& note);  // The note follows the list.
  std::string note() const;
  std::vector<std::string> failures() const;
  void forget_failures();
  TransferTotals totals() const;

  std::atomic<bool> cancelled = false;
  std::atomic<bool> will_resume = false;  // After cancelling, large drafts stay for the next attempt.

  // As in TransferTotals.
  std::atomic<uint64_t> files = 0;
  std::atomic<uint64_t> skipped = 0;
  std::atomic<uint64_t> directories = 0;
  std::atomic<uint64_t> bytes = 0;
  std::atomic<uint64_t> done_bytes = 0;
  std::atomic<uint64_t> total_bytes = 0;
  std::atomic<uint64_t> foreign_bytes = 0;  // Of `bytes`, those that other nodes wrote as shares of a file.

 private:
  mutable std::mutex mutex_;
  uint64_t failed_ = 0;
  std::vector<std::string> failures_;
  std::string note_;
};

}  // namespace headpond::services
