#include "services/staging/tally.h"

namespace headpond::services {

void Tally::fail(const std::string& line) {
  const std::lock_guard lock(mutex_);
  if (++failed_ <= kMaxReportedFailures) failures_.push_back(line);
}

void Tally::fail_unlisted(uint64_t count, const std::string& note) {
  const std::lock_guard lock(mutex_);
  failed_ += count;
  note_ = note;
}

std::string Tally::note() const {
  const std::lock_guard lock(mutex_);
  return note_;
}

std::vector<std::string> Tally::failures() const {
  const std::lock_guard lock(mutex_);
  return failures_;
}

void Tally::forget_failures() {
  const std::lock_guard lock(mutex_);
  failed_ = 0;
  failures_.clear();
}

TransferTotals Tally::totals() const {
  const std::lock_guard lock(mutex_);
  return {files, skipped, directories, bytes, failed_, done_bytes, total_bytes};
}

}  // namespace headpond::services
