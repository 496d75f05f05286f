#include "services/monitor/top.h"

#include <fmt/core.h>

#include <thread>

#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/command/report.h"
#include "services/group/places.h"
#include "services/monitor/readings.h"
#include "services/monitor/screen.h"

namespace headpond::services {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kLeastIntervalSeconds = 0.01;
constexpr double kMostIntervalSeconds = 86400;

std::vector<Line> frame_of(const std::vector<Reading>& readings, const char* hint) {
  const time_t now = time(nullptr);
  tm parts{};
  char clock[16] = {};
  strftime(clock, sizeof clock, "%T", localtime_r(&now, &parts));
  std::vector<Line> lines = tables_of(readings);
  lines.insert(lines.begin(), {fmt::format("{} on {}{}", clock, printable(host_name()), hint)});
  return lines;
}

void print(const std::vector<Reading>& readings, bool json) {
  if (json) {
    report_readings(readings);
  } else {
    for (const Line& line : frame_of(readings, "")) fmt::print("{}\n", line.text);
    fmt::print("\n");
  }
  if (std::fflush(stdout) != 0) fail_with_errno("cannot write the report");
}

}  // namespace

int show_top(const TopCommand& command) {
  if (!(command.interval_seconds >= kLeastIntervalSeconds &&
        command.interval_seconds <= kMostIntervalSeconds)) {
    throw Failure(
        fmt::format("--interval: needs seconds, from {} to {}", kLeastIntervalSeconds, kMostIntervalSeconds),
        kExitUsage);
  }
  const auto interval =
      std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(command.interval_seconds));
  const std::optional<Home> only =
      command.name.empty() && !enclosing_buffer() ? std::nullopt : std::optional(find_buffer(command.name));
  // A screen vanishes at the end, and with it what --count was to show.
  std::optional<Screen> screen;
  if (!command.json && command.count == 0 && Screen::is_possible()) screen.emplace();

  Readings readings;
  Clock::time_point next = Clock::now();
  for (uint64_t round = 0;; ++round) {
    const std::vector<Reading> now = readings.take(only ? std::vector{*only} : Home::all());
    if (only && now.empty()) {
      screen.reset();
      tell_user("the buffer " + only->name() + " has stopped");
      return 0;
    }
    if (screen) screen->show(frame_of(now, "; q quits"));
    if (!screen && round > 0) print(now, command.json);  // The first has no rates.
    if (round > 0 && round == command.count) return 0;
    next = next + interval > Clock::now() ? next + interval : Clock::now() + interval;
    if (!screen) std::this_thread::sleep_until(next);
    if (screen && !screen->wait_until(next)) return 0;
  }
}

}  // namespace headpond::services
