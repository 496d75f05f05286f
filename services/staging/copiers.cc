#include "services/staging/copiers.h"

#include <sys/resource.h>

#include <algorithm>

#include "services/base/system.h"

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
  try {
    while (threads_.size() < thread_count_) threads_.emplace_back([this] { work(); });
  } catch (const std::system_error&) {
    if (threads_.empty()) throw;
  }
}

Copiers::~Copiers() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  has_task_.notify_all();
}

void Copiers::add(Item item) {
  std::unique_lock lock(mutex_);
  if (queue_.size() >= kQueueLength) has_room_.wait(lock, [&] { return queue_.size() <= kQueueLength / 2; });
  queue_.push_back({std::move(item), nullptr});
  has_task_.notify_one();
}

std::optional<Copiers::Task> Copiers::take(bool was_busy) {
  std::unique_lock lock(mutex_);
  if (was_busy) --busy_;
  // A busy thread may yet ask for help.
  has_task_.wait(lock, [&] { return !queue_.empty() || (closed_ && busy_ == 0); });
  if (queue_.empty()) {
    has_task_.notify_all();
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
  Batch batch(batch_files_);
  for (bool busy = false; const std::optional<Task> task = take(busy); busy = true) {
    std::shared_ptr<FileCopy> file = task->file ? task->file : begin(task->item);
    if (file && file->copy({buffer.get(), kBufferBytes})) batch.add(std::move(file));
  }
  batch.publish();
}

// Returns the file whose contents are to be copied, if there is one.
std::shared_ptr<FileCopy> Copiers::begin(const Item& item) {
  if (item.context().cancelled) return nullptr;
  struct stat attributes {};
  if (const Status status = item.context().from.stat(item.source_directory(), item.source_name, attributes)) {
    item.fail(status);
    return nullptr;
  }
  if (S_ISDIR(attributes.st_mode)) {
    item.fail("it became a directory while it was being copied");
    return nullptr;
  }
  if (!links_.claim(item, attributes)) return nullptr;
  if (!S_ISREG(attributes.st_mode)) {
    links_.settle(item, attributes, copy_special(item, attributes));
    return nullptr;
  }
  auto file = std::make_shared<FileCopy>(item, attributes, links_);
  if (!file->begin()) return nullptr;
  if (const uint64_t helpers = std::min<uint64_t>(file->size() / FileCopy::kPartBytes, thread_count_ - 1)) {
    const std::lock_guard lock(mutex_);
    queue_.insert(queue_.begin(), helpers, {{}, file});
    has_task_.notify_all();
  }
  return file;
}

}  // namespace headpond::services
