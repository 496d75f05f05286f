#include "services/daemon/stager.h"

#include <fmt/core.h>
#include <unistd.h>

#include <climits>
#include <future>

#include "services/base/failure.h"
#include "services/staging/host_store.h"

namespace headpond::services {
namespace {

constexpr auto kAbandonCheckPeriod = std::chrono::milliseconds(50);

const char* name_of(Direction direction) { return direction == Direction::kIn ? "in" : "out"; }

std::string host_name() {
  char name[HOST_NAME_MAX + 1] = {};
  gethostname(name, HOST_NAME_MAX);
  return name;
}

void report(Direction direction, const Transfer& transfer, Reply& reply) {
  const TransferTotals totals = transfer.totals();
  reply.totals.files += totals.files;
  reply.totals.directories += totals.directories;
  reply.totals.bytes += totals.bytes;
  reply.totals.failed += totals.failed;
  if (totals.failed == 0) return;
  reply.exit_status = kExitStaging;
  const std::vector<std::string> failures = transfer.failures();
  for (const std::string& failure : failures) {
    reply.message +=
        fmt::format("{}cannot stage {} {}", reply.message.empty() ? "" : "\n", name_of(direction), failure);
  }
  if (totals.failed > failures.size())
    reply.message += fmt::format("\nand {} more", totals.failed - failures.size());
}

}  // namespace

Stager::Stager(fs::Volume& volume, fs::Holder holder, const std::string& mount_path)
    : host_(std::make_unique<HostStore>(mount_path)),
      volume_(make_volume_store(volume, holder, mount_path)),
      identity_(host_name() + ":" + volume.state_path()) {}

bool Stager::run(Direction direction, const Route& route, const Abandoned& abandoned, Reply& reply) {
  std::unique_lock lock(mutex_);
  unsigned number = 0;
  while (running_.contains(number)) ++number;
  const bool inward = direction == Direction::kIn;
  Transfer transfer(inward ? *host_ : *volume_, inward ? *volume_ : *host_, route,
                    fmt::format("{}:{}", identity_, number));
  if (cancelled_) transfer.cancel();
  std::future<bool> done = std::async(std::launch::async, [&] { return transfer.run(); });
  running_[number] = {direction, &transfer};
  lock.unlock();

  while (done.wait_for(kAbandonCheckPeriod) == std::future_status::timeout) {
    if (abandoned()) transfer.cancel();
  }
  lock.lock();
  running_.erase(number);
  report(direction, transfer, reply);
  return done.get();
}

void Stager::cancel_all() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  for (const auto& [number, running] : running_) running.transfer->cancel();
}

std::vector<TransferStatus> Stager::running() const {
  const std::lock_guard lock(mutex_);
  std::vector<TransferStatus> statuses;
  statuses.reserve(running_.size());
  for (const auto& [number, running] : running_) {
    statuses.push_back({name_of(running.direction), running.transfer->route(), running.transfer->totals()});
  }
  return statuses;
}

bool Stager::buffer_has(const std::string& path) {
  const Result<Store::Handle> root = volume_->open_path(".", false);
  if (!root) return true;
  const Opened opened(*volume_, *root);
  struct stat found {};
  return volume_->stat(*root, path, found) != ENOENT;
}

}  // namespace headpond::services
