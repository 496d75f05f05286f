#include "services/sharing/lease_log.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "fs/journal.h"
#include "services/base/failure.h"
#include "services/sharing/log_full.h"
#include "services/sharing/seats/log_pages.h"

namespace headpond::services {
namespace {

using Mark = LogPages::Mark;

constexpr uint64_t kPageBytes = LogPages::kPageBytes;
constexpr uint64_t kMinReserveBytes = 4 * kPageBytes, kMaxReserveBytes = 16 << 20;
constexpr uint64_t kPoolBytesPerReserved = 256;
constexpr uint64_t kMinCompactedBytes = 4 * kPageBytes;
constexpr uint64_t kMovedBytes = kPageBytes / 2;  // At once, by compaction.
// For giving leases back, which is what makes room. Compaction can cost up to two pages of it: the start
// moves within its page, and records get larger.
constexpr uint64_t kLastBytes = 3 * kPageBytes;
constexpr uint64_t kMaxRecordBytes = 1 << 30;

// A record is a checksum, the size of its changes, and those.
constexpr size_t kChecksumBytes = 8, kRecordHeadBytes = 12, kChangeHeadBytes = 8;
constexpr uint32_t kErased = UINT32_MAX;

struct Entry {
  std::string_view key;
  std::optional<std::string_view> value;
  uint64_t offset;

  uint64_t bytes() const { return kChangeHeadBytes + key.size() + value.value_or("").size(); }
};

template <typename Number>
Number number_at(std::string_view bytes, size_t offset) {
  Number number;
  std::memcpy(&number, bytes.data() + offset, sizeof number);
  return number;
}

void add_change(std::string& record, std::string_view key, std::optional<std::string_view> value) {
  if (record.empty()) record.resize(kRecordHeadBytes);
  const uint32_t sizes[] = {static_cast<uint32_t>(key.size()),
                            value ? static_cast<uint32_t>(value->size()) : kErased};
  record.append(reinterpret_cast<const char*>(sizes), sizeof sizes).append(key).append(value.value_or(""));
}

// It covers all records before, so that what a page held earlier never passes.
uint64_t checksum_of(std::string_view record, Mark before) {
  return XXH3_64bits_withSeed(record.data() + kChecksumBytes, record.size() - kChecksumBytes,
                              before.checksum + before.offset);
}

}  // namespace

struct LeaseLog::Parts {
  Parts(fs::Volume& volume, fs::Holder holder)
      : volume(volume),
        reserve(std::clamp(volume.size_bytes() / kPoolBytesPerReserved, kMinReserveBytes, kMaxReserveBytes)),
        pages(volume, holder) {}

  bool read_record(Mark& at, const std::function<void(const Entry&)>& visit);
  void read_all(const std::function<void(const Entry&)>& visit);
  void append(std::string& record);
  void compact(bool is_pool_full);

  // What compaction needs in order to move one record and free its pages.
  uint64_t elbow_room() const { return 2 * kPageBytes + largest_record; }
  uint64_t length() const { return end.offset - pages.start().offset; }

  fs::Volume& volume;
  const uint64_t reserve;
  std::mutex mutex;
  LogPages pages;
  Mark end;
  uint64_t largest_record = 0;
  uint64_t next_look = kMinCompactedBytes;  // A length.
  uint64_t end_at_last_look = 0;
  std::function<bool()> has_no_replicas;
};

// False if no whole record is there. Otherwise `at` moves past it.
bool LeaseLog::Parts::read_record(Mark& at, const std::function<void(const Entry&)>& visit) {
  std::string record(kRecordHeadBytes, '\0');
  if (at.offset + record.size() > pages.limit()) return false;
  pages.read(at.offset, record);
  const uint64_t size = kRecordHeadBytes + number_at<uint32_t>(record, kChecksumBytes);
  if (at.offset + size > pages.limit()) return false;
  record.resize(size);
  pages.read(at.offset + kRecordHeadBytes, std::span(record).subspan(kRecordHeadBytes));
  const uint64_t checksum = checksum_of(record, at);
  if (checksum != number_at<uint64_t>(record, 0)) return false;

  const std::string_view bytes = record;
  for (size_t next = kRecordHeadBytes; next + kChangeHeadBytes <= size;) {
    Entry entry{
        bytes.substr(next + kChangeHeadBytes, number_at<uint32_t>(bytes, next)), {}, at.offset + next};
    if (const auto value_bytes = number_at<uint32_t>(bytes, next + 4); value_bytes != kErased)
      entry.value = bytes.substr(next + entry.bytes(), value_bytes);
    visit(entry);
    next += entry.bytes();
  }
  largest_record = std::max(largest_record, size);
  at = {at.offset + size, checksum};
  return true;
}

void LeaseLog::Parts::read_all(const std::function<void(const Entry&)>& visit) {
  for (Mark at = pages.start(); at.offset < end.offset;) {
    if (!read_record(at, visit)) throw Failure("the shared tree's log of leases has been damaged");
  }
}

// Requires the room.
void LeaseLog::Parts::append(std::string& record) {
  const auto size = static_cast<uint32_t>(record.size() - kRecordHeadBytes);
  std::memcpy(record.data() + kChecksumBytes, &size, sizeof size);
  const uint64_t checksum = checksum_of(record, end);
  std::memcpy(record.data(), &checksum, sizeof checksum);
  pages.write(end.offset, record);
  end = {end.offset + record.size(), checksum};
  largest_record = std::max<uint64_t>(largest_record, record.size());
}

// Appends again what still counts, from the oldest record on, and moves the start past that. At every moment
// the log means the same.
void LeaseLog::Parts::compact(bool is_pool_full) {
  std::unordered_map<std::string, std::pair<uint64_t, uint64_t>> live;  // Offsets and sizes.
  largest_record = 0;
  read_all([&](const Entry& entry) {
    if (entry.value) {
      live[std::string(entry.key)] = {entry.offset, entry.bytes()};
    } else {
      live.erase(std::string(entry.key));
    }
  });
  uint64_t live_bytes = 0;
  for (const auto& [key, place] : live) live_bytes += place.second;

  if (length() >= live_bytes + (is_pool_full ? kPageBytes / 4 : live_bytes)) {
    const uint64_t old_end = end.offset;
    std::vector<std::string> records;  // Small, or each compaction would need more room than the last.
    const auto keep = [&](const Entry& entry) {
      const auto found = live.find(std::string(entry.key));
      if (found == live.end() || found->second.first != entry.offset) return;
      if (records.empty() || records.back().size() + entry.bytes() > kMovedBytes) records.emplace_back();
      add_change(records.back(), entry.key, entry.value);
    };
    for (Mark at = pages.start(); at.offset < old_end && read_record(at, keep);) {
      if (at.offset < old_end && at.offset - pages.start().offset < kMovedBytes) continue;
      uint64_t bytes = 0;
      for (const std::string& record : records) bytes += record.size();
      if (!pages.grow(end.offset, bytes)) break;
      for (std::string& record : records) append(record);
      records.clear();
      pages.set_start(at);
    }
    pages.shrink(end.offset, elbow_room() + kLastBytes + 2 * reserve);
  }
  next_look = std::max(2 * live_bytes, length() + length() / 2) + kMinCompactedBytes;
  end_at_last_look = end.offset;
}

LeaseLog::LeaseLog(fs::Volume& volume, fs::Holder holder) : parts_(std::make_unique<Parts>(volume, holder)) {
  Parts& parts = *parts_;
  parts.end = parts.pages.start();
  while (parts.read_record(parts.end, [](const Entry&) {})) {
  }
  parts.pages.grow(parts.end.offset, parts.elbow_room() + kLastBytes + parts.reserve);
}

LeaseLog::~LeaseLog() = default;

void LeaseLog::for_each(std::string_view prefix,
                        const std::function<void(std::string_view key, std::string_view value)>& visit) {
  std::map<std::string, std::string> found;
  {
    const std::lock_guard lock(parts_->mutex);
    parts_->read_all([&](const Entry& entry) {
      if (!entry.key.starts_with(prefix)) return;
      if (entry.value) {
        found[std::string(entry.key)] = *entry.value;
      } else {
        found.erase(std::string(entry.key));
      }
    });
  }
  for (const auto& [key, value] : found) visit(key, value);
}

void LeaseLog::write(const std::vector<Change>& changes) {
  std::string record;
  for (const Change& change : changes) add_change(record, change.key, change.value);
  if (record.empty()) return;
  if (record.size() > kMaxRecordBytes) fail_with_errno("cannot note so many leases at once", EFBIG);

  Parts& parts = *parts_;
  const std::lock_guard lock(parts.mutex);
  if (parts.length() >= parts.next_look) parts.compact(false);
  const bool erases = std::ranges::any_of(changes, [](const Change& change) { return !change.value; });
  const auto needed = [&] { return record.size() + parts.elbow_room() + (erases ? 0 : kLastBytes); };
  const auto fits = [&] { return parts.pages.room(parts.end.offset) >= needed(); };
  if (!parts.pages.grow(parts.end.offset, needed() + parts.reserve) && !fits()) {
    if (parts.end_at_last_look != parts.end.offset) parts.compact(true);
    if (!fits()) throw LogFull();
  }
  parts.append(record);
}

void LeaseLog::skip_syncs_while(std::function<bool()> has_no_replicas) {
  const std::lock_guard lock(parts_->mutex);
  parts_->has_no_replicas = std::move(has_no_replicas);
}

void LeaseLog::sync() {
  if (!parts_->volume.replicated()) return;
  const auto is_excused = [this] {
    std::unique_lock lock(parts_->mutex);
    const std::function<bool()> has_no_replicas = parts_->has_no_replicas;
    lock.unlock();
    return has_no_replicas && has_no_replicas();
  };
  if (is_excused()) return;
  if (const fs::Status status = fs::wait_for_replicas(parts_->volume); status != 0 && !is_excused())
    fail_with_errno("this node's replicas do not take its changes", status);
}

}  // namespace headpond::services
