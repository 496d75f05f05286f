// One regular file on its way, and the batches in which finished files are synced and named.
#pragma once

#include "services/staging/draft.h"
#include "services/staging/hard_links.h"

namespace headpond::services {

// Each piece is read back once it is written, and must have the checksum that it had in the source. A file
// that changes meanwhile is gone over again.
class FileCopy {
 public:
  static constexpr uint64_t kPartBytes = 16 << 20;
  static constexpr uint64_t kMaxDirectBytes = 8 << 20;

  FileCopy(Item item, const Store::Version& version, HardLinks& links)
      : item_(std::move(item)),
        linked_as_(version.attributes),
        version_(version),
        links_(links),
        draft_(item_) {}
  ~FileCopy();

  // Opens the source, and makes the draft or takes up the one that an interrupted transfer left.
  bool begin();
  uint64_t size() const { return version_.attributes.st_size; }

  // Copies parts until none is left. Several threads may call it at once. It returns true in the one that
  // completes the draft, if all went well.
  bool copy(std::span<char> buffer);

 private:
  friend class Batch;

  struct Piece {
    uint64_t offset;
    uint64_t length;
    uint64_t checksum;
  };

  Status open_source();
  Status open_draft(const std::string& name);
  bool can_resume();
  std::optional<Store::Range> claim_part();
  void copy_part(Store::Range part, std::span<char> buffer);
  uint64_t copy_directly(Store::Range part);
  Status copy_in_stripes();
  bool source_stood_still(std::span<char> buffer);
  Status check_pieces(Store& store, Store::Handle file, std::span<char> buffer) const;
  void begin_again();
  void complete();
  void advance(uint64_t bytes);
  void fail(Status status);

  const Item item_;
  const struct stat linked_as_;
  Store::Version version_;
  HardLinks& links_;
  Draft draft_;
  Opened source_;
  Opened copy_;
  uint64_t old_bytes_ = 0;  // So much of the draft was there before this round, and may be right.
  bool direct_ = false;     // The source fills the draft's own blocks, and nothing is read back.
  bool published_ = false;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> shrank_ = false;
  std::atomic<uint64_t> done_bytes_ = 0;

  std::mutex mutex_;  // For the rest.
  uint64_t next_offset_ = 0;
  uint64_t data_end_ = 0;      // Of the run of data that the last part was in.
  std::vector<Piece> pieces_;  // Only if they will be checked again.
  unsigned copiers_ = 0;
  unsigned rounds_ = 1;
  bool completed_ = false;
};

// Complete drafts of one thread. A sync costs about the same for hundreds of small files as for one.
class Batch {
 public:
  Batch(size_t max_files, std::span<char> buffer) : max_files_(max_files), buffer_(buffer) {}

  void add(std::shared_ptr<FileCopy> file);
  void publish();

 private:
  static constexpr uint64_t kMaxBytes = 64 << 20;
  static constexpr auto kMaxAge = std::chrono::seconds(1);
  static constexpr size_t kMinFilesForBulkSync = 16;

  void sync();

  const size_t max_files_;
  const std::span<char> buffer_;
  std::vector<std::shared_ptr<FileCopy>> files_;
  uint64_t bytes_ = 0;
  std::chrono::steady_clock::time_point begun_;
};

}  // namespace headpond::services
