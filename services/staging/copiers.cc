#include "services/staging/copiers.h"

#include <sys/resource.h>

#include <algorithm>

#include "services/base/system.h"
#include "services/staging/unchanged.h"

namespace headpond::services {
namespace {

constexpr size_t kQueueLength = 128;
constexpr size_t kBufferBytes = 1 << 20;
constexpr size_t kMaxBatchFiles = 1024;

// A file in a batch keeps itself and its directory open. Batches get a quarter of the descriptors.
size_t batch_files_for(unsigned threads) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<size_t>(limit.rlim_cur / 8 / threads, 1, kMaxBatchFiles);
}

}  // namespace

// More threads than processors, since they mostly wait for storage.
Copiers::Copiers(HardLinks& links)
    : links_(links),
      thread_count_(std::clamp(2 * processor_count(), 4U, 16U)),
      batch_files_(batch_files_for(thread_count_)) {
  threads_.reserve(thread_count_);
  threads_.emplace_back([this] { work(); });
}

Copiers::~Copiers() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  has_task_.notify_all();
  has_room_.wait(lock, [&] { return queue_.empty() && busy_ == 0; });  // Until then more threads may start.
}

// Requires the mutex. A transfer of one small file makes do with one thread.
void Copiers::hire() {
  try {
    while (threads_.size() < std::min<size_t>(thread_count_, busy_ + queue_.size())) {
      threads_.emplace_back([this] { work(); });
    }
  } catch (const std::system_error&) {
    return;  // Those that there are will do.
  }
}

void Copiers::add(Item item) {
  std::unique_lock lock(mutex_);
  if (queue_.size() >= kQueueLength) has_room_.wait(lock, [&] { return queue_.size() <= kQueueLength / 2; });
  queue_.push_back({std::move(item), nullptr});
  hire();
  has_task_.notify_one();
}

std::optional<Copiers::Task> Copiers::take(bool was_busy) {
  std::unique_lock lock(mutex_);
  if (was_busy) --busy_;
  // A busy thread may yet ask for help.
  has_task_.wait(lock, [&] { return !queue_.empty() || (closed_ && busy_ == 0); });
  if (queue_.empty()) {
    has_task_.notify_all();
    has_room_.notify_one();
    return std::nullopt;
  }
  ++busy_;
  Task task = std::move(queue_.front());
  queue_.pop_front();
  if (queue_.size() == kQueueLength / 2) has_room_.notify_one();
  return task;
}

void Copiers::work() {
  const auto buffer = std::make_unique_for_overwrite<char[]>(kBufferBytes);
  Batch batch(batch_files_, {buffer.get(), kBufferBytes});
  for (bool busy = false; const std::optional<Task> task = take(busy); busy = true) {
    std::shared_ptr<FileCopy> file = task->file ? task->file : begin(task->item);
    if (file && file->copy({buffer.get(), kBufferBytes})) batch.add(std::move(file));
  }
  batch.publish();
}

// Returns the file whose contents are to be copied, if there is one.
std::shared_ptr<FileCopy> Copiers::begin(const Item& item) {
  const TransferContext& context = item.context();
  if (context.tally.cancelled) return nullptr;
  Store::Version version;
  const struct stat& attributes = version.attributes;
  if (const Status status =
          context.from.version(item.source_directory(), item.source_name, context.only_closed, version)) {
    item.fail(status);
    return nullptr;
  }
  if (version.has_writer || (context.is_settled && !context.is_settled(item.source_path(), version)))
    return nullptr;
  if (S_ISDIR(attributes.st_mode)) {
    item.fail("it became a directory while it was being copied");
    return nullptr;
  }
  if (!links_.claim(item, attributes)) return nullptr;
  if (!S_ISREG(attributes.st_mode)) {
    links_.settle(item, attributes, copy_special(item, version) ? &version : nullptr);
    return nullptr;
  }
  if (const Skip skip = skip_if_unchanged(item, version); skip != Skip::kNo) {
    links_.settle(item, attributes, skip == Skip::kYes ? &version : nullptr);
    return nullptr;
  }
  auto file = std::make_shared<FileCopy>(item, version, links_);
  if (!file->begin()) return nullptr;
  if (const uint64_t helpers = std::min<uint64_t>(file->size() / FileCopy::kPartBytes, thread_count_ - 1)) {
    const std::lock_guard lock(mutex_);
    queue_.insert(queue_.begin(), helpers, {{}, file});
    hire();
    has_task_.notify_all();
  }
  return file;
}

}  // namespace headpond::services
