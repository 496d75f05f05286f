// One regular file on its way, and the batches in which finished files are synced and named.
#pragma once

#include "services/staging/hard_links.h"

namespace headpond::services {

class FileCopy {
 public:
  static constexpr uint64_t kPartBytes = 16 << 20;

  FileCopy(Item item, const struct stat& attributes, HardLinks& links)
      : item_(std::move(item)), attributes_(attributes), links_(links) {}
  ~FileCopy();  // Removes the draft, unless it was published.

  // Opens the source and makes the draft.
  bool begin();
  uint64_t size() const { return attributes_.st_size; }

  // Copies parts until none is left. Several threads may call it at once. It returns true in the one that
  // completes the draft, if all went well.
  bool copy(std::span<char> buffer);

 private:
  friend class Batch;

  std::optional<Store::Range> claim_part();
  void copy_part(Store::Range part, std::span<char> buffer);
  void complete();
  template <typename Cause>
  void fail(const Cause& cause) {
    if (!failed_.exchange(true)) item_.fail(cause);
  }

  const Item item_;
  const struct stat attributes_;
  HardLinks& links_;
  Opened source_;
  Opened draft_;
  bool drafted_ = false;
  bool published_ = false;
  std::atomic<bool> failed_ = false;

  std::mutex mutex_;  // For the rest.
  uint64_t next_offset_ = 0;
  uint64_t data_end_ = 0;  // Of the run of data that the last part was in.
  unsigned copiers_ = 0;
  bool completed_ = false;
};

// Complete drafts of one thread. A sync costs about the same for hundreds of small files as for one.
class Batch {
 public:
  explicit Batch(size_t max_files) : max_files_(max_files) {}

  void add(std::shared_ptr<FileCopy> file);
  void publish();

 private:
  static constexpr uint64_t kMaxBytes = 64 << 20;
  static constexpr size_t kMinFilesForBulkSync = 16;

  void sync();

  const size_t max_files_;
  std::vector<std::shared_ptr<FileCopy>> files_;
  uint64_t bytes_ = 0;
};

}  // namespace headpond::services
