// The file that holds what a pool has spilled, and how the two are tied together. See docs/format.md.
#pragma once

#include <sys/uio.h>

#include <memory>
#include <string>
#include <vector>

#include "fs/format.h"

namespace headpond::fs {

inline constexpr uint64_t kSpillMagic = 0x4c4c'4950'5350'4821;  // "!HPSPILL"
inline constexpr uint64_t kSpillVersion = 1;
inline constexpr uint64_t kMaxSpillBytes = uint64_t{1} << 55;

// The file's first block. A copy of a pool has its uuid too, so the two also share a token, which is drawn
// anew whenever they are opened or closed.
struct SpillHeader {
  uint64_t magic;
  uint64_t version;
  uint8_t uuid[16];
  uint64_t token;
  uint64_t old_token;  // Counts too, for as long as the pool may not have the new one.
};

// In the superblock's block, if the pool has kSpillFeature.
struct SpillRecord {
  Shared<uint64_t> token;
  Shared<uint64_t> lost_end;  // Places below it were in a file that has been given up.
  char path[3056];            // Where the file was last seen. Ends with a zero, and may be empty.

  std::string last_path() const { return {path, std::find(path, std::end(path), '\0')}; }
};
inline constexpr Offset kSpillRecordOffset{1024};
static_assert(raw(kSpillRecordOffset) + sizeof(SpillRecord) == kBlockBytes);

// Whole blocks of the file.
struct Place {
  uint64_t first = 0, end = 0;

  static Place of(Extent cold) {
    return {raw(cold.offset()), raw(cold.offset()) + level_bytes(cold.level())};
  }
  uint64_t bytes() const { return end - first; }
  bool meets(Place other) const { return first < other.end && other.first < end; }
  auto operator<=>(const Place&) const = default;
};

// Any thread may use it. Its bytes go around the page cache, where the file system allows that.
class SpillFile {
 public:
  // These give null and a reason, to follow "the spill file ...", on failure.

  // Replaces a file of that name, unless it is in use.
  static std::unique_ptr<SpillFile> create(const std::string& path, const Superblock& owner, uint64_t token,
                                           std::string& reason);
  // It must belong to the pool at `pool`, as that is now, and reach to `needed_end`. `unreadable` gets the
  // error that kept the file from being looked at, or 0.
  static std::unique_ptr<SpillFile> open(const std::string& path, const char* pool, uint64_t needed_end,
                                         bool writable, std::string& reason, Status* unreadable = nullptr);
  SpillFile(const SpillFile&) = delete;
  ~SpillFile();

  const std::string& path() const { return path_; }
  uint64_t size_bytes() const;
  uint64_t room_bytes() const;
  bool is_cached() const { return direct_ < 0 || refuses_direct_; }  // Then an error may show only in sync().

  // Shorter than when it was opened, or than an end noted since. A write would then turn what is missing
  // into a hole, which reads as zeros.
  bool is_cut_short() const;
  void note_end(uint64_t end);
  // If it has been removed, copies it to its path. Requires that no other call is under way.
  Status put_back();

  Status set_tokens(uint64_t token, uint64_t old_token);
  Status read(char* to, Place place);
  // `reached` gets the end of what was written, also on failure.
  Status write(std::vector<iovec> pieces, uint64_t first, uint64_t& reached);
  Status reserve(Place place);
  void discard(Place place);
  Status sync();
  Status sync_name();

 private:
  SpillFile(std::string path, int flags);
  bool gives_up_direct(int descriptor);

  const std::string path_;
  int cached_ = -1, direct_ = -1;
  int error_ = 0;
  std::atomic<bool> refuses_direct_ = false;
  SpillHeader header_{};
  std::atomic<uint64_t> least_size_ = 0;
};

}  // namespace headpond::fs
