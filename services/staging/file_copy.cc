#include "services/staging/file_copy.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "services/base/system.h"
#include "services/staging/peers.h"
#include "services/staging/stripes.h"

namespace headpond::services {
namespace {

constexpr uint64_t kEarlySyncBytes = 1 << 20;
constexpr uint64_t kMinResumableBytes = 1 << 20;
constexpr uint64_t kMinDirectBytes = 128 << 10;
constexpr unsigned kMaxRounds = 4;
constexpr mode_t kDraftMode = 0600;

}  // namespace

FileCopy::~FileCopy() {
  const Tally& tally = item_.context().tally;
  if (tally.cancelled && tally.will_resume && !failed_ && !direct_ && size() >= kMinResumableBytes)
    draft_.keep();
  copy_.close();
  links_.settle(item_, linked_as_, published_ ? &version_ : nullptr);
}

void FileCopy::fail(Status status) {
  if (failed_.exchange(true) || status == Stripes::kCounted) return;
  if (status == kMismatch) return item_.fail(kMismatchCause);
  if (status != kChanged) return item_.fail(status);
  if (!item_.context().only_closed) item_.fail("it changed while it was being copied, again and again");
}

bool FileCopy::begin() {
  Status status = open_source();
  if (status == 0) status = draft_.make([&](const std::string& name) { return open_draft(name); });
  const TransferContext& context = item_.context();
  direct_ =
      context.from.fills_memory() && size() >= kMinDirectBytes && !context.verify && !version_.was_mapped;
  if (status == 0 && direct_) status = context.to.truncate(*copy_, size());
  if (status == 0 && context.stripes != nullptr) status = copy_in_stripes();
  if (status != 0) fail(status);
  return status == 0;
}

// Unless the file is declined, no part is left to claim afterwards.
Status FileCopy::copy_in_stripes() {
  const Status status = item_.context().stripes->copy(
      {item_, version_, {*source_, *copy_, old_bytes_}, draft_.name(), [&](uint64_t bytes) {
         advance(bytes);
       }});
  if (status == Stripes::kDeclined) return 0;
  next_offset_ = data_end_ = size();
  shrank_ = status == kChanged;
  if (status == 0) advance(size() - std::min<uint64_t>(done_bytes_, size()));  // Its holes.
  return status == kChanged || status == ECANCELED ? 0 : status;
}

Status FileCopy::open_source() {
  wait_for_clock_to_pass(version_.attributes.st_mtim);
  Store& from = item_.context().from;
  // O_NONBLOCK in case a FIFO has taken the file's place.
  const auto source = from.open(item_.source_directory(), item_.source_name, O_RDONLY | O_NONBLOCK, 0);
  if (source) source_ = Opened(from, *source);
  return source.error();
}

Status FileCopy::open_draft(const std::string& name) {
  Store& to = item_.context().to;
  const auto open = [&](int flags) {
    const auto copy = to.open(item_.destination_directory(), name, O_RDWR | O_NONBLOCK | flags, kDraftMode);
    copy_ = copy ? Opened(to, *copy) : Opened();
    return copy.error();
  };
  old_bytes_ = 0;
  const Status status = open(O_CREAT | O_EXCL);
  if (status == EEXIST && open(0) == 0 && can_resume()) return 0;
  if (status != 0) copy_.close();
  return status;
}

// No record says which parts of an old draft are good: each is compared with the source.
bool FileCopy::can_resume() {
  const TransferContext& context = item_.context();
  struct stat found {};
  if (context.to.stat(*copy_, "", found) != 0 || found.st_mode != (S_IFREG | kDraftMode) ||
      found.st_uid != geteuid() || found.st_nlink != 1 || static_cast<uint64_t>(found.st_size) > size()) {
    return false;
  }
  // The source's holes are never visited, so the draft must have nothing in them.
  for (uint64_t offset = 0;;) {
    const Result<Store::Range> old = context.to.find_data(*copy_, offset);
    if (old.error() == ENXIO) break;
    const Result<Store::Range> data = old ? context.from.find_data(*source_, old->start) : old;
    if (!data || data->start != old->start) return false;
    offset = data->end;
    if (offset >= static_cast<uint64_t>(found.st_size)) break;
  }
  old_bytes_ = found.st_size;
  return true;
}

bool FileCopy::copy(std::span<char> buffer) {
  std::unique_lock lock(mutex_);
  if (completed_) return false;
  const std::atomic<bool>& cancelled = item_.context().tally.cancelled;
  for (;;) {
    ++copiers_;
    while (const std::optional<Store::Range> part = claim_part()) {
      lock.unlock();
      copy_part(*part, buffer);
      lock.lock();
    }
    if (--copiers_ > 0) return false;
    if (failed_ || cancelled || source_stood_still(buffer)) break;
    begin_again();
  }
  completed_ = true;
  if (cancelled) return false;
  if (!failed_) complete();
  return !failed_;
}

// Requires the mutex.
std::optional<Store::Range> FileCopy::claim_part() {
  if (next_offset_ >= size() || failed_ || shrank_ || item_.context().tally.cancelled) return std::nullopt;
  if (next_offset_ >= data_end_) {
    const Result<Store::Range> data = size() <= fs::kBlockBytes
                                          ? Store::Range{0, size()}
                                          : item_.context().from.find_data(*source_, next_offset_);
    if (!data && data.error() != ENXIO) fail(data.error());
    const uint64_t start = data ? std::min(data->start, size()) : size();
    advance(start - std::exchange(next_offset_, start));
    if (next_offset_ >= size()) return std::nullopt;
    data_end_ = std::clamp(data->end, next_offset_ + 1, size());
  }
  const Store::Range part{next_offset_, std::min(data_end_, next_offset_ + kPartBytes)};
  next_offset_ = part.end;
  return part;
}

void FileCopy::copy_part(Store::Range part, std::span<char> buffer) {
  const TransferContext& context = item_.context();
  const size_t step = context.throttle.step_bytes(buffer.size() / 2);
  uint64_t offset = direct_ ? copy_directly(part) : part.start;
  while (offset < part.end && !shrank_ && !failed_ && !context.tally.cancelled) {
    const uint64_t length = std::min(step, part.end - offset);
    uint64_t sum = 0;
    const Status status =
        copy_piece(context, {*source_, *copy_, old_bytes_}, buffer.first(2 * length), offset, sum);
    if (status == kChanged) shrank_ = true;
    if (status == kChanged || status == ECANCELED) return;
    if (status != 0) return fail(status);
    if (context.verify || version_.was_mapped) {
      const std::lock_guard lock(mutex_);
      pieces_.push_back({offset, length, sum});
    }
    advance(length);
    offset += length;
  }
  if (part.end - part.start == kPartBytes) {
    // A large file would fill the job's memory with cache. Other threads keep the storage busy meanwhile.
    if (const Status status = context.to.write_back(*copy_, part)) fail(status);
  } else if (part.end - part.start >= kEarlySyncBytes) {
    context.to.start_sync(*copy_, part);
  }
}

// Returns how far it came. The rest of the part, if any, needs a buffer.
uint64_t FileCopy::copy_directly(Store::Range part) {
  const TransferContext& context = item_.context();
  const uint64_t step = context.throttle.step_bytes(kMaxDirectBytes) / fs::kBlockBytes * fs::kBlockBytes;
  while (step > 0 && part.start < part.end && !failed_ && !context.tally.cancelled) {
    const uint64_t length = std::min(step, part.end - part.start);
    const auto fill = [&](Store::Memory memory) {
      context.throttle.wait(length, context.tally.cancelled);
      return context.tally.cancelled ? ECANCELED : context.from.fill(*source_, memory, part.start);
    };
    const Status status =
        context.to.lend(*copy_, {part.start, part.start + length}, Store::Loan::kToWrite, fill);
    if (status == ENODATA) {
      shrank_ = true;
    } else if (status != 0 && status != ENOTSUP && status != ECANCELED) {
      fail(status);
    }
    if (status != 0) break;
    context.tally.bytes += length;
    advance(length);
    part.start += length;
  }
  return part.start;
}

bool FileCopy::source_stood_still(std::span<char> buffer) {
  Store& from = item_.context().from;
  if (shrank_ || (version_.was_mapped && check_pieces(from, *source_, buffer) != 0)) return false;
  Store::Version now;
  return from.version(*source_, "", false, now) == 0 && fingerprint(now) == fingerprint(version_) &&
         now.was_mapped == version_.was_mapped;
}

Status FileCopy::check_pieces(Store& store, Store::Handle file, std::span<char> buffer) const {
  for (const Piece& piece : pieces_) {
    const std::span<char> bytes = buffer.first(piece.length);
    const Status status = read_exactly(store, file, bytes, piece.offset);
    if (status != 0 && status != ENODATA) return status;
    if (status != 0 || checksum(bytes) != piece.checksum) return kMismatch;
  }
  return 0;
}

// Requires the mutex, and that no part is being copied.
void FileCopy::begin_again() {
  const TransferContext& context = item_.context();
  context.tally.done_bytes -= done_bytes_.exchange(0);
  if (++rounds_ > kMaxRounds || context.only_closed) return fail(kChanged);
  next_offset_ = data_end_ = 0;
  shrank_ = false;
  pieces_.clear();
  Status status = context.from.version(item_.source_directory(), item_.source_name, false, version_);
  const struct stat& now = version_.attributes;
  // Its other names are waiting for the file that was here.
  const bool left_its_links = linked_as_.st_nlink > 1 && now.st_ino != linked_as_.st_ino;
  if (status == 0 && (!S_ISREG(now.st_mode) || left_its_links)) status = kChanged;
  draft_.renew();
  if (status != 0) return fail(status);
  begin();
}

void FileCopy::complete() {
  const TransferContext& context = item_.context();
  Status status = data_end_ < size() ? context.to.truncate(*copy_, size()) : 0;
  if (status == 0) status = mark_copy(context, *copy_);
  if (status == 0) status = copy_metadata(context, *source_, version_.attributes, *copy_);
  if (status != 0) fail(status);
  source_.close();
}

void FileCopy::advance(uint64_t bytes) {
  done_bytes_ += bytes;
  item_.context().tally.done_bytes += bytes;
}

void Batch::add(std::shared_ptr<FileCopy> file) {
  const auto now = std::chrono::steady_clock::now();
  if (files_.empty()) begun_ = now;
  bytes_ += file->size();
  files_.push_back(std::move(file));
  if (files_.size() >= max_files_ || bytes_ >= kMaxBytes || now - begun_ >= kMaxAge) publish();
}

void Batch::publish() {
  if (!files_.empty()) sync();
  for (const std::shared_ptr<FileCopy>& file : files_) {
    if (const TransferContext& context = file->item_.context(); context.verify && !file->failed_) {
      context.to.drop_cache(*file->copy_);
      if (const Status status = file->check_pieces(context.to, *file->copy_, buffer_)) file->fail(status);
    }
    // A network file system may report a full disk only now.
    if (const Status status = file->copy_.close()) file->fail(status);
    if (!file->failed_) file->published_ = file->draft_.publish(file->version_);
  }
  files_.clear();
  bytes_ = 0;
}

void Batch::sync() {
  Store& to = files_[0]->item_.context().to;
  const bool bulk =
      files_.size() >= kMinFilesForBulkSync &&
      std::ranges::all_of(files_, [](const auto& file) { return file->item_.directory->syncs_in_bulk; });
  // After an error, only each file's own sync can tell whom it concerns.
  if (bulk && to.sync_all(*files_[0]->copy_) == 0) return;
  for (const auto& file : files_) to.start_sync(*file->copy_, {0, file->size()});
  for (const auto& file : files_) {
    if (const Status status = to.sync(*file->copy_)) file->fail(status);
  }
}

}  // namespace headpond::services
