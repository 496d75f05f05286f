#include "services/staging/ledger.h"

#include "services/staging/contents.h"

namespace headpond::services {

void Ledger::note(const std::string& destination, const Store::Version& version) {
  const uint64_t key = checksum(destination);
  const std::lock_guard lock(mutex_);
  if (versions_.size() < kMaxEntries || versions_.contains(key)) {
    versions_[key] = fingerprint(version);
  } else {
    knows_all_ = false;
  }
}

Ledger::Finding Ledger::find(const std::string& destination, const Store::Version& version) const {
  const uint64_t key = checksum(destination);
  const std::lock_guard lock(mutex_);
  const auto found = versions_.find(key);
  if (found == versions_.end()) return knows_all_ ? Finding::kNothing : Finding::kUnknown;
  return found->second == fingerprint(version) ? Finding::kThis : Finding::kOther;
}

}  // namespace headpond::services
