#include "services/staging/contents.h"

#include <fcntl.h>
#include <xxhash.h>

#include <algorithm>
#include <thread>

#include "services/base/system.h"

namespace headpond::services {
namespace {

constexpr uint64_t kCompareBytes = 512 << 10;

Store::Range next_data(Store& store, Store::Handle file, uint64_t offset, uint64_t size) {
  const Result<Store::Range> data = store.find_data(file, offset);
  if (data) return {data->start, std::min(data->end, size)};
  return {data.error() == ENXIO ? size : offset, size};
}

bool have_same_bytes(const Place& one, const Place& other, uint64_t size,
                     const std::atomic<bool>& cancelled) {
  const Opened first = one.open_to_read();
  const Opened second = other.open_to_read();
  if (!first || !second) return false;
  std::string ours;
  std::string theirs;
  for (uint64_t offset = 0; offset < size;) {
    const Store::Range run =
        std::min(next_data(one.store, *first, offset, size), next_data(other.store, *second, offset, size),
                 [](Store::Range a, Store::Range b) { return a.start < b.start; });
    for (offset = run.start; offset < run.end; offset += ours.size()) {
      ours.resize(std::min(kCompareBytes, run.end - offset));
      theirs.resize(ours.size());
      if (cancelled || read_exactly(one.store, *first, ours, offset) != 0 ||
          read_exactly(other.store, *second, theirs, offset) != 0 || ours != theirs) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

uint64_t checksum(std::span<const char> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t fingerprint(const Store::Version& version) {
  const struct stat& facts = version.attributes;
  const uint64_t words[] = {version.identity,
                            version.changes,
                            facts.st_dev,
                            static_cast<uint64_t>(facts.st_size),
                            static_cast<uint64_t>(in_nanoseconds(facts.st_mtim)),
                            static_cast<uint64_t>(in_nanoseconds(facts.st_ctim))};
  return XXH3_64bits(words, sizeof words);
}

void wait_for_clock_to_pass(timespec modified) {
  while (file_clock_ns() == in_nanoseconds(modified))
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

Status read_exactly(Store& store, Store::Handle file, std::span<char> buffer, uint64_t offset) {
  while (!buffer.empty()) {
    const Result<size_t> count = store.read(file, buffer, offset);
    if (!count || *count == 0) return count ? ENODATA : count.error();
    buffer = buffer.subspan(*count);
    offset += *count;
  }
  return 0;
}

Status write_exactly(Store& store, Store::Handle file, std::span<const char> bytes, uint64_t offset) {
  for (size_t done = 0; done < bytes.size();) {
    const Result<size_t> written = store.write(file, bytes.subspan(done), offset + done);
    if (!written || *written == 0) return written ? ENOSPC : written.error();
    done += *written;
  }
  return 0;
}

Opened Place::open_to_read() const {
  // O_NONBLOCK in case a FIFO has taken the file's place.
  const Result<Store::Handle> file = store.open(directory, name, O_RDONLY | O_NONBLOCK, 0);
  return file ? Opened(store, *file) : Opened();
}

bool have_same_contents(const Place& one, const Place& other, const std::atomic<bool>& cancelled) {
  struct stat first {};
  struct stat second {};
  if (one.store.stat(one.directory, one.name, first) != 0 ||
      other.store.stat(other.directory, other.name, second) != 0 ||
      (first.st_mode & S_IFMT) != (second.st_mode & S_IFMT)) {
    return false;
  }
  if (S_ISREG(first.st_mode)) {
    return first.st_size == second.st_size && have_same_bytes(one, other, first.st_size, cancelled);
  }
  if (!S_ISLNK(first.st_mode)) return first.st_rdev == second.st_rdev;
  std::string ours;
  std::string theirs;
  return one.store.read_link(one.directory, one.name, ours) == 0 &&
         other.store.read_link(other.directory, other.name, theirs) == 0 && ours == theirs;
}

}  // namespace headpond::services
