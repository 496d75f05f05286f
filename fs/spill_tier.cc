#include "fs/spill_tier.h"

#include <cstring>
#include <filesystem>
#include <random>

#include "fs/spill_walk.h"

namespace headpond::fs {
namespace {

SpillRecord& record_of(const Volume& volume) { return volume.at<SpillRecord>(kSpillRecordOffset); }

uint64_t draw_token() {
  std::random_device random;
  return uint64_t{random()} << 32 | random();
}

Status store(Session& session, Shared<uint64_t>& word, uint64_t value) {
  Transaction transaction(session);
  transaction.set(word, value);
  transaction.commit();
  return write_back_range(session.volume(), Offset::kNone, kBlockBytes);
}

// It is durable with the next store().
void record_path(Volume& volume, const std::string& path) {
  volume.media().copy(record_of(volume).path, path.c_str(), path.size() + 1);
}

// The end of the last place that a file refers to, or 0. If some file cannot be looked at, at least a block.
uint64_t find_needed_end(Session& session) {
  uint64_t end = 0;
  const bool whole = for_each_leaf(session, [&](const Handle& /*file*/, const Span& span) {
    if (span.extent.is_cold()) end = std::max(end, Place::of(span.extent).end);
  });
  if (end <= record_of(session.volume()).lost_end.get()) end = 0;
  return whole ? end : std::max(end, kBlockBytes);
}

// Requires that only lost extents are left. They keep the feature on, so that they never read as zeros.
void forget_file(Session& session) {
  Volume& volume = session.volume();
  cooling_of(volume).active.set(0);
  cooling_of(volume).room_bytes.set(0);
  Shared<uint64_t>& features = volume.superblock().added_features;
  record_path(volume, "");
  store(session, features, features.get() & ~(record_of(volume).lost_end.get() == 0 ? kSpillFeature : 0));
}

std::unique_ptr<SpillFile> find_file(Volume& volume, const std::string& directory, uint64_t needed_end,
                                     std::string& error) {
  const std::string last = record_of(volume).last_path();
  std::string path = directory + last.substr(std::min(last.rfind('/'), last.size()));
  if (directory.empty() || access(path.c_str(), F_OK) != 0) path = last;
  std::string reason;
  std::unique_ptr<SpillFile> file = SpillFile::open(path, volume.pool_base(), needed_end, true, reason);
  if (file == nullptr) {
    error =
        "some of the data of " + std::string(volume.pool_path()) + " is in the spill file " + path +
        ", which " + reason +
        "\nIf it has been moved, name its directory with --spill. If it is gone for good, give that data up "
        "with: headpond check --repair " +
        volume.pool_path();
  }
  return file;
}

std::unique_ptr<SpillFile> make_file(Session& session, const std::string& path, std::string& error) {
  Volume& volume = session.volume();
  const std::string directory = path.substr(0, path.rfind('/'));
  std::error_code refused;
  std::filesystem::create_directories(directory + "/", refused);
  std::string reason;
  std::unique_ptr<SpillFile> file;
  if (!refused) file = SpillFile::create(path, volume.superblock(), record_of(volume).token.get(), reason);
  if (file == nullptr) {
    error = "cannot spill to " + directory + ": " +
            (refused ? refused.message() : "the file there " + reason) +
            "\nGive --spill a directory that you can write to, and that has room.";
  }
  return file;
}

// One that a daemon before this has left. A copy of the pool may need a file that is not empty.
void remove_unneeded(Volume& volume) {
  std::string reason;
  const auto old = SpillFile::open(record_of(volume).last_path(), volume.pool_base(), 0, true, reason);
  if (old != nullptr && (old->size_bytes() <= kBlockBytes || cooling_of(volume).active.get() != 0))
    ::unlink(old->path().c_str());
}

}  // namespace

std::unique_ptr<ColdTier> ColdTier::open(Session& session, const std::string& directory,
                                         const std::string& name, std::string& error) {
  Volume& volume = session.volume();
  error.clear();
  const std::string new_path = !directory.empty()                     ? directory + "/" + name
                               : cooling_of(volume).active.get() != 0 ? record_of(volume).last_path()
                                                                      : "";
  if (directory.size() + kMaxNameBytes + 2 > sizeof(SpillRecord::path)) {
    error =
        "cannot spill to " + directory + ": its path is too long\nGive --spill one of at most 2,799 bytes.";
    return nullptr;
  }
  std::unique_ptr<SpillFile> file;
  if (const uint64_t needed_end = find_needed_end(session)) {
    file = find_file(volume, directory, needed_end, error);
  } else {
    volume.write_back();
    remove_unneeded(volume);
    if (new_path.empty()) forget_file(session);
    if (!new_path.empty()) file = make_file(session, new_path, error);
  }
  if (file == nullptr) return nullptr;

  std::unique_ptr<ColdTier> tier(new ColdTier(volume, std::move(file)));
  Shared<uint64_t>& features = volume.superblock().added_features;
  record_path(volume, tier->path());
  Status failure = tier->lasts_ ? tier->file_->sync_name() : 0;
  if (failure == 0) failure = tier->renew_token(session);
  if (failure == 0) failure = store(session, features, features.get() | kSpillFeature);
  if (failure != 0) {
    error = "cannot spill to " + tier->path() + ": " + std::strerror(failure);
    return nullptr;
  }
  tier->cooling_.active.set(1);
  tier->collect(session);
  return tier;
}

ColdTier::ColdTier(Volume& volume, std::unique_ptr<SpillFile> file)
    : volume_(volume),
      cooling_(cooling_of(volume)),
      file_(std::move(file)),
      lasts_(volume.medium() != Medium::kDram || volume.media().flushes()),
      lost_end_(record_of(volume).lost_end.get()),
      places_(std::max(kBlockBytes, lost_end_), round_up(file_->size_bytes(), kBlockBytes)) {
  for (Window& window : cooling_.windows) window.version.set(window.version.get() | 1);
}

// At each step the file accepts the token that the pool has.
Status ColdTier::renew_token(Session& session) {
  Shared<uint64_t>& own = record_of(volume_).token;
  const uint64_t token = draw_token();
  const auto accept = [&](uint64_t old_token) {
    const Status error = file_->set_tokens(token, old_token);
    return error == 0 && lasts_ ? file_->sync() : error;
  };
  if (const Status error = accept(own.get())) return error;
  if (const Status error = store(session, own, token)) return error;
  return accept(token);
}

Status ColdTier::close(Session& session) {
  if (find_needed_end(session) == 0 && volume_.write_back() == 0) {
    ::unlink(path().c_str());
    forget_file(session);
    return 0;
  }
  places_.drop_copies([](Offset) { return true; });
  collect(session);
  renew_token(session);
  cooling_.active.set(0);
  return file_->put_back();
}

// Copies count as room, since they make way.
void ColdTier::publish_use() {
  const std::lock_guard lock(use_mutex_);
  const uint64_t copy_bytes = places_.copy_bytes();
  const uint64_t taken_bytes = places_.taken_bytes();
  cooling_.taken_bytes.set(taken_bytes - std::min(taken_bytes, copy_bytes));
  cooling_.room_bytes.set(file_->room_bytes() + copy_bytes);
}

// Only this object makes spilled extents, at a free place or a copy's. So any other place that was idle
// before the walk, and that the walk did not meet, is unused for good.
uint64_t ColdTier::collect(Session& session) {
  const std::lock_guard lock(collect_mutex_);
  const uint64_t dropped = cooling_.dropped_bytes.get();
  ++collections_;
  places_.drop_copies([&](Offset run) { return (warmth_of(volume_, run).get() & Warmth::kCopied) == 0; });
  const std::vector<Place> taken = places_.begin_search();
  std::vector<Place> used;
  const bool whole = taken.empty() || for_each_leaf(session, [&](const Handle& /*file*/, const Span& span) {
                       if (span.extent.is_cold()) append_place(used, Place::of(span.extent));
                     });
  bool some_were_busy = false;
  const std::vector<Place> unused = places_.end_search(without(taken, std::move(used)), some_were_busy);
  if (!whole) return 0;
  // After a power cut, a file pool must not refer to them either.
  if (!unused.empty() && volume_.write_back() != 0) return 0;

  uint64_t bytes = 0;
  for (const Place& place : unused) {
    file_->discard(place);
    bytes += place.bytes();
  }
  {
    const std::lock_guard closing(windows_mutex_);
    for (Window& window : cooling_.windows) {
      const Place shown{window.first.get(), window.end.get()};
      if (std::ranges::any_of(unused, [&](Place place) { return place.meets(shown); }))
        window.version.set(window.version.get() | 1);
    }
  }
  places_.give_back(unused);
  cooling_.dropped_bytes.fetch_add(-dropped);
  if (some_were_busy) note_dropped(volume_, 1);  // So that there is another walk.
  publish_use();
  return bytes;
}

}  // namespace headpond::fs
