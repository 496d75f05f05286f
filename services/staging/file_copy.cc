#include "services/staging/file_copy.h"

#include <fcntl.h>

#include <algorithm>

namespace headpond::services {
namespace {

constexpr const char* kChanged = "it changed while it was being copied";
constexpr uint64_t kEarlySyncBytes = 1 << 20;

bool same_version(const struct stat& a, const struct stat& b) {
  return a.st_ino == b.st_ino && a.st_size == b.st_size && a.st_mtim.tv_sec == b.st_mtim.tv_sec &&
         a.st_mtim.tv_nsec == b.st_mtim.tv_nsec;
}

}  // namespace

FileCopy::~FileCopy() {
  draft_.close();
  if (drafted_ && !published_) item_.remove_draft();
  links_.settle(item_, attributes_, published_);
}

bool FileCopy::begin() {
  TransferContext& context = item_.context();
  // O_NONBLOCK in case a FIFO has taken the file's place.
  const Result<Store::Handle> source =
      context.from.open(item_.source_directory(), item_.source_name, O_RDONLY | O_NONBLOCK, 0);
  if (!source) {
    fail(source.error());
    return false;
  }
  source_ = Opened(context.from, *source);
  const auto create = [&](const std::string& name) {
    const Result<Store::Handle> draft =
        context.to.open(item_.destination_directory(), name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (draft) draft_ = Opened(context.to, *draft);
    return draft.error();
  };
  if (const Status status = item_.make_draft(create)) fail(status);
  drafted_ = !failed_;
  return drafted_;
}

bool FileCopy::copy(std::span<char> buffer) {
  std::unique_lock lock(mutex_);
  if (completed_) return false;
  ++copiers_;
  while (const std::optional<Store::Range> part = claim_part()) {
    lock.unlock();
    copy_part(*part, buffer);
    lock.lock();
  }
  if (--copiers_ > 0) return false;
  completed_ = true;
  if (item_.context().cancelled) return false;
  if (!failed_) complete();
  return !failed_;
}

// Requires the mutex.
std::optional<Store::Range> FileCopy::claim_part() {
  if (next_offset_ >= size() || failed_ || item_.context().cancelled) return std::nullopt;
  if (next_offset_ >= data_end_) {
    const Result<Store::Range> data = size() <= fs::kBlockBytes
                                          ? Store::Range{0, size()}
                                          : item_.context().from.find_data(*source_, next_offset_);
    if (!data && data.error() != ENXIO) fail(data.error());
    next_offset_ = data ? data->start : size();
    if (next_offset_ >= size()) return std::nullopt;
    data_end_ = std::clamp(data->end, next_offset_ + 1, size());
  }
  const Store::Range part{next_offset_, std::min(data_end_, next_offset_ + kPartBytes)};
  next_offset_ = part.end;
  return part;
}

void FileCopy::copy_part(Store::Range part, std::span<char> buffer) {
  TransferContext& context = item_.context();
  for (uint64_t offset = part.start; offset < part.end && !failed_ && !context.cancelled;) {
    const Result<size_t> count =
        context.from.read(*source_, buffer.first(std::min(buffer.size(), part.end - offset)), offset);
    if (!count) return fail(count.error());
    if (*count == 0) return fail(kChanged);
    for (std::span<const char> rest = buffer.first(*count); !rest.empty();) {
      const Result<size_t> written = context.to.write(*draft_, rest, offset);
      if (!written || *written == 0) return fail(written ? ENOSPC : written.error());
      rest = rest.subspan(*written);
      offset += *written;
    }
    context.bytes += *count;
  }
  if (part.end - part.start >= kEarlySyncBytes) context.to.start_sync(*draft_, part);
}

void FileCopy::complete() {
  TransferContext& context = item_.context();
  struct stat now {};
  Status status = context.from.stat(*source_, "", now);
  if (status == 0 && !same_version(now, attributes_)) return fail(kChanged);
  if (status == 0 && data_end_ < size()) status = context.to.truncate(*draft_, size());
  if (status == 0) status = copy_metadata(context, *source_, attributes_, *draft_);
  if (status != 0) fail(status);
  source_.close();
}

void Batch::add(std::shared_ptr<FileCopy> file) {
  bytes_ += file->size();
  files_.push_back(std::move(file));
  if (files_.size() >= max_files_ || bytes_ >= kMaxBytes) publish();
}

void Batch::publish() {
  if (!files_.empty()) sync();
  for (const std::shared_ptr<FileCopy>& file : files_) {
    // A network file system may report a full disk only now.
    if (const Status status = file->draft_.close()) file->fail(status);
    if (!file->failed_) file->published_ = file->item_.publish(S_IFREG);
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
  if (bulk && to.sync_all(*files_[0]->draft_) == 0) return;
  for (const auto& file : files_) to.start_sync(*file->draft_, {0, file->size()});
  for (const auto& file : files_) {
    if (const Status status = to.sync(*file->draft_)) file->fail(status);
  }
}

}  // namespace headpond::services
