// What all the threads of one transfer share.
#pragma once

#include <atomic>
#include <mutex>

#include "services/buffer/protocol.h"
#include "services/staging/store.h"

namespace headpond::services {

// Any thread may use it.
class TransferContext {
 public:
  static constexpr size_t kMaxReportedFailures = 10;

  TransferContext(Store& source_store, Store& destination_store, std::string identity)
      : from(source_store), to(destination_store), identity_(std::move(identity)) {}

  // The name that an item has until it is complete. A retry picks the same, and so clears away what a
  // killed daemon left.
  std::string draft_name(const std::string& name) const;

  void fail(const std::string& source, const std::string& destination, const std::string& cause);
  void fail(const std::string& source, const std::string& destination, Status status);
  std::vector<std::string> failures() const;
  TransferTotals totals() const;

  Store& from;
  Store& to;
  std::atomic<bool> cancelled = false;
  std::atomic<uint64_t> files = 0;
  std::atomic<uint64_t> directories = 0;
  std::atomic<uint64_t> bytes = 0;

 private:
  const std::string identity_;
  mutable std::mutex mutex_;
  uint64_t failed_ = 0;
  std::vector<std::string> failures_;
};

// Gives the destination the source's owner (where allowed), extended attributes, mode and times.
Status copy_metadata(TransferContext& context, Store::Handle source, const struct stat& attributes,
                     Store::Handle destination);

// The same for what cannot be opened, and so without extended attributes.
Status copy_metadata(Store& to, const struct stat& attributes, Store::Handle directory,
                     const std::string& name);

}  // namespace headpond::services
