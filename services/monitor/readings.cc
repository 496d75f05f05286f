#include "services/monitor/readings.h"

#include <algorithm>
#include <thread>

#include "services/base/failure.h"
#include "services/command/control.h"
#include "services/monitor/display.h"

namespace headpond::services {
namespace {

constexpr std::chrono::seconds kPatience(3);

uint64_t staged_bytes(const BufferStatus& status, const char* direction) {
  const auto found = status.usage.staged.find(direction);
  return found != status.usage.staged.end() ? found->second.bytes : 0;
}

uint64_t messages_of(const SharingStatus& sharing) {
  return sharing.messages_sent + sharing.messages_received;
}

Rates rates_between(const BufferStatus& before, const BufferStatus& after, double seconds) {
  // A new daemon may count from a lower figure.
  const auto rate = [seconds](uint64_t from, uint64_t to) { return to > from ? (to - from) / seconds : 0; };
  Rates rates{.seconds = seconds,
              .bytes_read = rate(before.activity.bytes_read, after.activity.bytes_read),
              .bytes_written = rate(before.activity.bytes_written, after.activity.bytes_written),
              .operations = rate(operation_count(before.activity), operation_count(after.activity)),
              .bytes_staged_in = rate(staged_bytes(before, "in"), staged_bytes(after, "in")),
              .bytes_staged_out = rate(staged_bytes(before, "out"), staged_bytes(after, "out")),
              .bytes_replicated = rate(before.chain.sent_bytes, after.chain.sent_bytes),
              .messages = rate(messages_of(before.sharing), messages_of(after.sharing)),
              .remote_bytes_read = rate(before.sharing.remote_bytes_read, after.sharing.remote_bytes_read),
              .bytes_served = rate(before.sharing.bytes_served, after.sharing.bytes_served),
              .bytes_spilled_out = rate(before.spill.bytes_out, after.spill.bytes_out),
              .bytes_spilled_in = rate(before.spill.bytes_in, after.spill.bytes_in)};
  for (const TransferStatus& transfer : after.transfers) {
    const auto earlier = std::ranges::find(before.transfers, transfer.id, &TransferStatus::id);
    rates.transfers[transfer.id] =
        rate(earlier != before.transfers.end() ? earlier->totals.bytes : 0, transfer.totals.bytes);
  }
  return rates;
}

}  // namespace

std::vector<Reading> Readings::take(const std::vector<Home>& homes) {
  std::map<std::string, Followed> present;
  for (const Home& home : homes) {
    Followed& followed = present[home.path()] = std::move(followed_[home.path()]);
    if (followed.awaited.valid()) continue;
    std::packaged_task<Answer()> ask([home] { return Answer{Control(home).status(), Clock::now()}; });
    followed.awaited = ask.get_future();
    followed.patience = Clock::now() + kPatience;
    std::thread(std::move(ask)).detach();
  }
  followed_ = std::move(present);

  std::vector<Reading> readings;
  for (const Home& home : homes) {
    if (std::optional<Reading> reading = hear(home, followed_[home.path()]))
      readings.push_back(std::move(*reading));
  }
  return readings;
}

std::optional<Reading> Readings::hear(const Home& home, Followed& followed) {
  if (followed.awaited.wait_until(followed.patience) != std::future_status::ready) {
    const std::optional<Record> record = home.read_record();
    if (!record) return std::nullopt;
    return Reading{{.name = home.name(), .state = "silent", .record = *record}};
  }
  Answer now;
  try {
    now = followed.awaited.get();
  } catch (const Failure& failure) {  // One buffer's trouble, such as another release, hides no other.
    return Reading{{.name = home.name(), .state = "silent", .record = {.failure = failure.what()}}};
  }
  const Answer last = std::exchange(followed.last, now);
  if (!now.status) return std::nullopt;
  Reading reading{*now.status};
  if (last.status && last.status->pid != 0 && now.status->pid != 0 &&
      last.status->record.started_ns == now.status->record.started_ns) {
    reading.rates =
        rates_between(*last.status, *now.status, std::chrono::duration<double>(now.time - last.time).count());
  }
  return reading;
}

}  // namespace headpond::services
