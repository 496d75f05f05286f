#include "services/monitor/meter.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <array>

#include "services/base/descriptor.h"

namespace headpond::services {
namespace {

constexpr uint64_t kVersion = 1;
constexpr std::array kDirections = {"in", "out", "copy"};

void add(Staged& sum, const TransferStatus& transfer) {
  sum.files += transfer.totals.files;
  sum.bytes += transfer.totals.bytes;
  sum.nanoseconds += static_cast<uint64_t>(transfer.seconds * 1e9);
  sum.failed_transfers += transfer.state == TransferState::kFailed ? 1 : 0;
}

}  // namespace

Meter::Meter(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!file || posix_fallocate(file.get(), 0, sizeof(Figures)) != 0) return;
  void* mapping = mmap(nullptr, sizeof(Figures), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (mapping == MAP_FAILED) return;
  auto* saved = static_cast<Figures*>(mapping);
  if (saved->version > kVersion) {
    munmap(mapping, sizeof(Figures));
    return;
  }
  saved->version = kVersion;
  figures_ = saved;
}

Meter::~Meter() {
  if (figures_ != &unsaved_) munmap(figures_, sizeof(Figures));
}

void Meter::note_use(uint64_t used_bytes) const {
  std::atomic<uint64_t>& peak = figures_->peak_used_bytes;
  uint64_t seen = peak.load(std::memory_order_relaxed);
  while (seen < used_bytes && !peak.compare_exchange_weak(seen, used_bytes, std::memory_order_relaxed))
    continue;
}

Usage Meter::usage() const {
  Usage usage{.peak_used_bytes = figures_->peak_used_bytes.load(std::memory_order_relaxed)};
  const std::lock_guard lock(mutex_);
  for (size_t index = 0; index < kDirections.size(); ++index)
    usage.staged[kDirections[index]] = figures_->staged[index];
  for (const Gauge& gauge : gauges_) {
    const TransferStatus transfer = gauge();
    add(usage.staged[transfer.direction], transfer);
  }
  return usage;
}

Meter::Attendance::Attendance(Meter& meter, Gauge gauge) : meter_(meter) {
  const std::lock_guard lock(meter_.mutex_);
  place_ = meter_.gauges_.insert(meter_.gauges_.end(), std::move(gauge));
}

Meter::Attendance::~Attendance() {
  const std::lock_guard lock(meter_.mutex_);
  const TransferStatus transfer = (*place_)();
  for (size_t index = 0; index < kDirections.size(); ++index) {
    if (transfer.direction == kDirections[index]) add(meter_.figures_->staged[index], transfer);
  }
  meter_.gauges_.erase(place_);
}

}  // namespace headpond::services
