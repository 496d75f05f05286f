// The file of a LeaseLog, as one endless run of bytes of which only a window is kept. It lies in pages that
// are used again and again, in any order. See docs/format.md.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "fs/types.h"
#include "fs/volume.h"

namespace headpond::services {

// For one thread at a time. What fails throws a Failure.
class LogPages {
 public:
  static constexpr uint64_t kPageBytes = 64 << 10;

  // A place between two records, and the checksum of the one before it.
  struct Mark {
    uint64_t offset = 0;
    uint64_t checksum = 0;
  };

  LogPages(fs::Volume& volume, fs::Holder holder);
  ~LogPages();

  Mark start() const { return start_; }
  void set_start(Mark start);  // All or nothing. The pages before it are free from then on.

  uint64_t limit() const;  // The end of the last page that is in use.
  // How much can be written from `end` on with no help from the pool.
  uint64_t room(uint64_t end) const;
  bool grow(uint64_t end, uint64_t wanted_room);  // False if the pool is full.
  void shrink(uint64_t end, uint64_t wanted_room);

  void read(uint64_t offset, std::span<char> into) const;  // Requires that it ends before limit().
  void write(uint64_t offset, std::string_view bytes);     // Requires the room.

 private:
  void read_head();
  void find_pages();
  uint64_t end_of_file() const;
  size_t read_at(uint64_t place, std::span<char> into) const;
  bool try_write_at(uint64_t place, std::string_view bytes);
  void write_at(uint64_t place, std::string_view bytes);

  fs::Volume& volume_;
  const fs::Holder holder_;
  fs::Description file_{};

  Mark start_;
  uint64_t next_slot_ = 0;
  std::map<uint64_t, uint64_t> used_;  // From a page's number in the run to its place in the file.
  std::vector<uint64_t> free_;
  std::vector<uint64_t> holes_;
  uint64_t file_end_ = 0;
};

}  // namespace headpond::services
