#include "services/sharing/stripes/share.h"

#include <algorithm>
#include <thread>

#include "services/staging/file_copy.h"

namespace headpond::services::stripes {
namespace {

constexpr size_t kBufferBytes = 1 << 20;
constexpr uint64_t kMaxThreads = 4;
constexpr size_t kWitnessBytes = 64;
constexpr size_t kSearchBytes = 16 << 10;

bool is_over(const ShareWork& work) { return work.stopped || work.context.tally.cancelled; }

class ShareCopy {
 public:
  ShareCopy(const ShareWork& work, const Ranges& ranges) : work_(work), ranges_(ranges) {}

  void copy() {
    const auto buffer = std::make_unique_for_overwrite<char[]>(kBufferBytes);
    for (Ranges part = claim_part(); !part.empty(); part = claim_part()) {
      const Status status = copy_part(part, {buffer.get(), kBufferBytes});
      Status none = 0;
      status_.compare_exchange_strong(none, status);
    }
  }
  Status status() const { return status_; }

 private:
  Ranges claim_part() {
    const std::lock_guard lock(mutex_);
    Ranges part;
    for (uint64_t left = FileCopy::kPartBytes; left > 0 && next_ < ranges_.size() && status_ == 0;) {
      const uint64_t start = std::max(offset_, ranges_[next_].start);
      offset_ = std::min(ranges_[next_].end, start + left);
      part.push_back({start, offset_});
      left -= offset_ - start;
      if (offset_ == ranges_[next_].end) ++next_;
    }
    return part;
  }

  Status copy_part(const Ranges& part, std::span<char> buffer) const {
    const TransferContext& context = work_.context;
    const size_t step = context.throttle.step_bytes(buffer.size() / 2);
    uint64_t bytes = 0;
    for (const Store::Range& range : part) {
      for (uint64_t offset = range.start; offset < range.end; offset += step) {
        if (is_over(work_) || status_ != 0) return ECANCELED;
        const uint64_t length = std::min(step, range.end - offset);
        const std::span<char> room = buffer.first(2 * length);
        uint64_t sum = 0;
        const Status status = work_.only_compares ? compare_piece(context, work_.files, room, offset)
                                                  : copy_piece(context, work_.files, room, offset, sum);
        if (status != 0) return status;
        if (!work_.only_compares) work_.advance(length);
        bytes += length;
      }
    }
    // A large file would fill the job's memory with cache.
    if (bytes < FileCopy::kPartBytes) return 0;
    return context.to.write_back(work_.files.draft, {part.front().start, part.back().end});
  }

  const ShareWork& work_;
  const Ranges& ranges_;
  std::atomic<Status> status_ = 0;
  std::mutex mutex_;  // For the rest.
  size_t next_ = 0;
  uint64_t offset_ = 0;
};

}  // namespace

Status copy_share(const ShareWork& work, const Ranges& ranges) {
  if (ranges.empty()) return 0;
  Store& to = work.context.to;
  work.only_compares ? to.drop_cache(work.files.draft) : to.expect_neighbours(work.files.draft);
  uint64_t bytes = 0;
  for (const Store::Range& range : ranges) bytes += range.end - range.start;
  ShareCopy share(work, ranges);
  {
    std::vector<std::jthread> helpers;
    while (helpers.size() < std::min(bytes / FileCopy::kPartBytes, kMaxThreads - 1))
      helpers.emplace_back([&] { share.copy(); });
    share.copy();
  }
  return share.status() != 0 || work.only_compares ? share.status() : to.sync(work.files.draft);
}

Status find_witness(const ShareWork& work, const Ranges& ranges, Witness& witness) {
  std::string bytes;
  for (const Store::Range& range : ranges) {
    for (uint64_t offset = range.start; offset < range.end; offset += bytes.size()) {
      if (is_over(work)) return ECANCELED;
      bytes.resize(std::min(kSearchBytes, range.end - offset));
      if (const Status status = read_exactly(work.context.to, work.files.draft, bytes, offset)) return status;
      const size_t first = bytes.find_first_not_of('\0');
      if (first == std::string::npos) continue;
      witness = {offset + first, bytes.substr(first, kWitnessBytes)};
      return 0;
    }
  }
  return 0;
}

}  // namespace headpond::services::stripes
