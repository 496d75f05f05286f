#include "services/sharing/seats/log_pages.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "fs/description.h"
#include "fs/file.h"
#include "fs/mapping.h"
#include "fs/sharing.h"
#include "services/base/failure.h"
#include "services/base/volume_access.h"

namespace headpond::services {
namespace {

constexpr std::string_view kMagic = "HPLEASES";
constexpr uint64_t kVersion = 1;
constexpr uint64_t kHeadBytes = 4096;

struct Slot {
  LogPages::Mark start;
  uint64_t checksum = 0;
};
struct Head {
  char magic[8] = {};
  uint64_t version = 0;
  Slot slots[2];
};
struct Label {
  uint64_t number = 0;
  uint64_t checksum = 0;
};
constexpr uint64_t kPayloadBytes = LogPages::kPageBytes - sizeof(Label);

template <typename T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}
template <typename T>
std::span<char> room_of(T& value) {
  return {reinterpret_cast<char*>(&value), sizeof value};
}
template <typename T>
uint64_t checksum_of(const T& value) {
  return XXH3_64bits(&value, sizeof value);
}

// The thread's session, for calls that need no lease and are no program's activity.
class Unseen {
 public:
  explicit Unseen(fs::Volume& volume)
      : session_(session_of(volume)), saw_own_copy_(std::exchange(session_.sees_own_copy(), true)) {
    size_t next = 0;
    for_each_counter([&](const auto& counter) { counts_[next++] = counter.get(); });
  }
  Unseen(const Unseen&) = delete;
  ~Unseen() {
    size_t next = 0;
    for_each_counter([&](auto& counter) { counter.set(counts_[next++]); });
    session_.sees_own_copy() = saw_own_copy_;
  }

  fs::Session& session() const { return session_; }

 private:
  template <typename Visit>
  void for_each_counter(const Visit& visit) {
    fs::Slot& slot = session_.slot();
    for (auto& counter : slot.operations) visit(counter);
    for (auto* counter : {&slot.reads, &slot.opens, &slot.bytes_read, &slot.bytes_written}) visit(*counter);
  }

  fs::Session& session_;
  const bool saw_own_copy_;
  uint64_t counts_[std::extent_v<decltype(fs::Slot::operations)> + 4] = {};
};

void check(fs::Status status) {
  if (status != 0) fail_with_errno("cannot use the shared tree's log of leases", status);
}

}  // namespace

LogPages::LogPages(fs::Volume& volume, fs::Holder holder) : volume_(volume), holder_(holder) {
  {
    const Unseen unseen(volume_);
    fs::Credentials who = own_credentials();
    who.privileged = true;
    fs::Path path(volume_.root(), fs::kLeaseFileName);
    const fs::Result<fs::Description> file =
        fs::open(unseen.session(), who, holder_, path, O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
    check(file.error());
    file_ = *file;
  }
  try {
    read_head();
    find_pages();
    check(fs::pin(Unseen(volume_).session(), file_, holder_));  // So that it is never spilled.
  } catch (const Failure&) {
    fs::release(Unseen(volume_).session(), file_, holder_);
    throw;
  }
}

LogPages::~LogPages() {
  const Unseen unseen(volume_);
  fs::unpin(unseen.session(), file_, holder_);
  fs::release(unseen.session(), file_, holder_);
}

void LogPages::read_head() {
  Head head;
  if (read_at(0, room_of(head)) == 0) {
    kMagic.copy(head.magic, sizeof head.magic);
    head.version = kVersion;
    head.slots[0].checksum = checksum_of(head.slots[0].start);
    write_at(0, bytes_of(head));  // A file's size grows only once the bytes are there.
  }
  const bool is_log = std::string_view(head.magic, sizeof head.magic) == kMagic;
  if (is_log && head.version > kVersion) {
    throw Failure(
        fmt::format("the pool's shared tree has version {}, and this Headpond knows only {}\n"
                    "Start it with the release that made it.",
                    head.version, kVersion));
  }
  const auto rank = [](const Slot& slot) {
    return slot.checksum == checksum_of(slot.start) ? slot.start.offset + 1 : 0;
  };
  const size_t later = rank(head.slots[1]) > rank(head.slots[0]) ? 1 : 0;
  if (!is_log || rank(head.slots[later]) == 0) {
    throw Failure(fmt::format("the pool's file {} is damaged, so its shared tree cannot be served",
                              fs::kLeaseFileName));
  }
  start_ = head.slots[later].start;
  next_slot_ = 1 - later;
}

uint64_t LogPages::end_of_file() const {
  const fs::Result<uint64_t> size = fs::seek(Unseen(volume_).session(), file_, 0, SEEK_END);
  check(size.error());
  return *size;
}

void LogPages::find_pages() {
  const uint64_t size = end_of_file();
  for (file_end_ = kHeadBytes; file_end_ + kPageBytes <= size; file_end_ += kPageBytes) {
    Label label;
    read_at(file_end_, room_of(label));
    if (label.checksum == checksum_of(label.number) && label.number >= start_.offset / kPayloadBytes) {
      used_[label.number] = file_end_;
      continue;
    }
    const fs::Result<uint64_t> hole =
        fs::seek(Unseen(volume_).session(), file_, static_cast<int64_t>(file_end_), SEEK_HOLE);
    (hole && *hole >= file_end_ + kPageBytes ? free_ : holes_).push_back(file_end_);
  }
}

void LogPages::set_start(Mark start) {
  const Slot slot{start, checksum_of(start)};
  write_at(offsetof(Head, slots) + next_slot_ * sizeof slot, bytes_of(slot));
  next_slot_ = 1 - next_slot_;
  start_ = start;
  while (!used_.empty() && used_.begin()->first < start.offset / kPayloadBytes) {
    free_.push_back(used_.begin()->second);
    used_.erase(used_.begin());
  }
}

uint64_t LogPages::limit() const { return (start_.offset / kPayloadBytes + used_.size()) * kPayloadBytes; }

uint64_t LogPages::room(uint64_t end) const { return limit() + free_.size() * kPayloadBytes - end; }

bool LogPages::grow(uint64_t end, uint64_t wanted_room) {
  while (room(end) < wanted_room) {
    const uint64_t place = holes_.empty() ? file_end_ : holes_.back();
    if (!try_write_at(place, std::string(kPageBytes, '\0'))) return false;
    free_.push_back(place);
    if (holes_.empty()) {
      file_end_ += kPageBytes;
    } else {
      holes_.pop_back();
    }
  }
  return true;
}

void LogPages::shrink(uint64_t end, uint64_t wanted_room) {
  const Unseen unseen(volume_);
  fs::unpin(unseen.session(), file_, holder_);
  while (!free_.empty() && room(end) >= wanted_room + kPayloadBytes) {
    holes_.push_back(free_.back());
    free_.pop_back();
    // A page that could not be given back is filled again like any hole.
    std::ignore = fs::allocate(unseen.session(), file_, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE,
                               static_cast<int64_t>(holes_.back()), kPageBytes);
  }
  check(fs::pin(unseen.session(), file_, holder_));
}

void LogPages::read(uint64_t offset, std::span<char> into) const {
  while (!into.empty()) {
    const auto page = used_.find(offset / kPayloadBytes);
    if (page == used_.end()) check(EIO);
    const uint64_t within = offset % kPayloadBytes;
    const size_t size = std::min(into.size(), kPayloadBytes - within);
    read_at(page->second + sizeof(Label) + within, into.first(size));
    into = into.subspan(size);
    offset += size;
  }
}

void LogPages::write(uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const uint64_t number = offset / kPayloadBytes;
    if (!used_.contains(number)) {
      write_at(free_.back(), bytes_of(Label{number, checksum_of(number)}));
      used_[number] = free_.back();
      free_.pop_back();
    }
    const uint64_t within = offset % kPayloadBytes;
    const std::string_view part = bytes.substr(0, kPayloadBytes - within);
    write_at(used_[number] + sizeof(Label) + within, part);
    bytes.remove_prefix(part.size());
    offset += part.size();
  }
}

size_t LogPages::read_at(uint64_t place, std::span<char> into) const {
  const iovec piece{into.data(), into.size()};
  const fs::Result<size_t> size =
      fs::read(Unseen(volume_).session(), file_, {&piece, 1}, static_cast<int64_t>(place));
  check(size.error());
  return *size;
}

bool LogPages::try_write_at(uint64_t place, std::string_view bytes) {
  const iovec piece{const_cast<char*>(bytes.data()), bytes.size()};
  const fs::Result<size_t> size =
      fs::write(Unseen(volume_).session(), file_, {&piece, 1}, static_cast<int64_t>(place));
  if (size.error() != ENOSPC) check(size.error());
  return size && *size == bytes.size();
}

void LogPages::write_at(uint64_t place, std::string_view bytes) {
  if (!try_write_at(place, bytes)) check(ENOSPC);
}

}  // namespace headpond::services
