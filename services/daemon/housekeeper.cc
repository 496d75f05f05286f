#include "services/daemon/housekeeper.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/resource.h>

#include <algorithm>
#include <vector>

#include "fs/holder.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/volume_access.h"
#include "services/daemon/numa.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr uint64_t kAheadBytes = 256 << 20;
constexpr int kLowestPriority = 19;

// The allocator makes no system call, so it cannot wake us. We look often while space is being used, less
// often while a process might begin to, and seldom otherwise.
constexpr auto kBusyPeriod = 1ms;
constexpr auto kBusyAfterUse = 500ms;
constexpr auto kWatchfulPeriod = 20ms;
constexpr auto kIdlePeriod = 1000ms;

constexpr int kFirstRoundMilliseconds = 100;
constexpr int kReapAnywayMilliseconds = 2000;
constexpr int kSettleMilliseconds = 5;

}  // namespace

Housekeeper::Housekeeper(fs::Pool& pool, const Meter& meter)
    : pool_(pool), meter_(meter), stop_(eventfd(0, EFD_CLOEXEC)) {
  if (!stop_) fail_with_errno("cannot make an event descriptor");
  delegates_ = start_delegates(pool.volume());
  backer_ = std::jthread([this](const std::stop_token& stop) { back_ahead(stop); });
  reaper_ = std::jthread([this] { reap(); });
}

Housekeeper::~Housekeeper() { eventfd_write(stop_.get(), 1); }

void Housekeeper::expect_allocation() {
  const std::lock_guard lock(mutex_);
  expecting_ = true;
  woken_.notify_one();
}

fs::Status Housekeeper::back_everything(const std::function<bool()>& abandoned) {
  std::atomic<fs::Status> status = 0;
  const auto work = [&] {
    while (status == 0 && !abandoned()) {
      const fs::Result<bool> backed = pool_.back_more(UINT64_MAX);
      if (!backed) status = backed.error();
      if (!*backed) break;
    }
  };
  {
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < std::min(processor_count(), 16U)) helpers.emplace_back(work);
    work();
  }
  return status;
}

// Every holder opens the state file, and closes it by ending.
void Housekeeper::reap() {
  fs::Session& session = session_of(pool_.volume());
  // Closing an inotify descriptor takes the kernel many milliseconds, which a very short job is spared.
  pollfd stopped{stop_.get(), POLLIN, 0};
  if (poll(&stopped, 1, kFirstRoundMilliseconds) > 0) return;
  // Without inotify, of which a user has only so many, the timer alone does the work.
  const Descriptor events(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  inotify_add_watch(events.get(), pool_.volume().state_path(), IN_OPEN | IN_CLOSE);
  pollfd waits[] = {stopped, {events.get(), POLLIN, 0}};
  for (;;) {
    fs::reap_holders(session);
    session.repair_dead();
    poll(waits, 2, kReapAnywayMilliseconds);
    // The kernel reports a close before it drops the file's locks. The pause also bounds the rate of rounds.
    if (poll(&stopped, 1, kSettleMilliseconds) > 0) return;
    char ignored[4096];
    while (read(events.get(), ignored, sizeof ignored) == sizeof ignored) continue;
    if (waits[1].revents != 0) expect_allocation();
  }
}

void Housekeeper::back_ahead(const std::stop_token& stop) {
  setpriority(PRIO_PROCESS, gettid(), kLowestPriority);
  fs::Session& session = session_of(pool_.volume());
  Clock::time_point last_use = Clock::now();
  while (!stop.stop_requested()) {
    meter_.note_use(pool_.volume().used_bytes());
    // An error needs no report: the allocator meets it too, and gives ENOSPC.
    if (*pool_.back_more(kAheadBytes)) {
      last_use = Clock::now();
      continue;
    }
    const auto period = Clock::now() - last_use < kBusyAfterUse ? kBusyPeriod
                        : fs::count_holders(session) > 1        ? kWatchfulPeriod
                                                                : kIdlePeriod;
    std::unique_lock lock(mutex_);
    if (woken_.wait_for(lock, stop, period, [&] { return std::exchange(expecting_, false); })) {
      last_use = Clock::now();
    }
  }
}

}  // namespace headpond::services
