// A pool's file or device before it is attached: what it is, what it holds, and whether it is free.
// Functions that return a string give a sentence for the user, or nothing if all went well.
#pragma once

#include <optional>
#include <string>

#include "fs/media.h"
#include "fs/os.h"
#include "fs/state.h"

namespace headpond::fs {

// Flushes and fences with libpmem, which does no harm on any medium.
Media libpmem_media();

class PoolFile {
 public:
  enum class Use : uint8_t {
    kRead,
    kChange,
    kChangeOrCreate,
    kReadBesideReaders,
    kReadBesideWriters,  // Takes no lock.
  };

  explicit PoolFile(std::string path) : path_(std::move(path)) {}
  PoolFile(const PoolFile&) = delete;
  ~PoolFile();

  // Opens it, and locks it against any keeper that `use` does not tolerate.
  std::string open(Use use);

  // Has never been written: empty, all holes, or a device that starts with 2 MiB of zeros.
  bool blank() const { return blank_; }

  // Gives a blank file its size, and on a disk its blocks. It is put back as it was unless keep() is called.
  std::string reserve(uint64_t bytes);
  void keep() { kept_ = true; }

  // Checks the superblock of one that is not blank, and maps the volume: read-only unless `writable`.
  std::string map(bool writable);

  // Maps its first bytes, whatever they hold.
  std::string map_bytes(uint64_t bytes, bool writable);

  // Makes the mapping as if every pending intent had been applied; a read-only one, privately.
  // Returns how many intents were malformed. They are ignored, and in a writable mapping dropped.
  uint64_t apply_intents(const Media& media = libpmem_media());

  // Lets Volume::attach share the lock.
  void share() const;

  const std::string& path() const { return path_; }
  int descriptor() const { return file_->descriptor(); }
  Medium medium() const { return medium_; }
  uint64_t file_bytes() const { return file_bytes_; }
  char* base() const { return base_; }
  const Superblock& superblock() const { return *reinterpret_cast<const Superblock*>(base_); }

 private:
  std::string identify();
  std::string lock(Use use) const;
  std::string check_superblock() const;
  void copy_page(uint64_t offset);

  std::string path_;
  std::optional<os::File> file_;
  Medium medium_ = Medium::kFile;
  uint64_t file_bytes_ = 0;
  char* base_ = nullptr;
  uint64_t mapped_bytes_ = 0;
  bool writable_ = false;
  bool blank_ = false;
  bool created_ = false;
  std::optional<uint64_t> bytes_before_reserve_;
  bool kept_ = false;
};

std::span<Intent> intents_of(char* pool);
bool is_well_formed(const Intent& intent, const Superblock& superblock);

// Whether it was stopped cleanly, with nothing left to apply.
bool is_at_rest(char* pool);

uint64_t superblock_checksum(const Superblock& superblock);

// "cannot <what> <path>: <the error's text>"
std::string cannot(std::string_view what, const std::string& path, int error);

}  // namespace headpond::fs
