#include "services/command/progress_bar.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>

#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

constexpr double kRateSeconds = 5;
constexpr size_t kBarColumns = 20;
constexpr size_t kDefaultColumns = 80;

void draw(const std::string& line) { std::fputs(("\r" + line + "\x1b[K").c_str(), stderr); }

std::string describe_time(uint64_t seconds) {
  if (seconds < 3600) return fmt::format("{}:{:02}", seconds / 60, seconds % 60);
  return fmt::format("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

}  // namespace

std::string describe_progress(const TransferTotals& totals, double bytes_per_second, size_t columns) {
  const std::string rate = format_size(std::llround(bytes_per_second)) + "/s";
  if (totals.total_bytes == 0)
    return fmt::format("{}  {}", format_size(totals.done_bytes), rate).substr(0, columns);
  const uint64_t done = std::min(totals.done_bytes, totals.total_bytes);
  const double share = static_cast<double>(done) / totals.total_bytes;
  std::string line =
      fmt::format("[{:<{}}] {:3}%  {} of {}  {}", std::string(share * kBarColumns, '#'), kBarColumns,
                  static_cast<int>(share * 100), format_size(done), format_size(totals.total_bytes), rate);
  if (bytes_per_second >= 1) {
    line += "  " + describe_time(std::ceil((totals.total_bytes - done) / bytes_per_second)) + " left";
  }
  return line.substr(0, columns);
}

bool ProgressBar::is_wanted() {
  if (isatty(STDERR_FILENO) == 0 || variable("TERM") == "dumb") return false;
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);  // After `&` the line is the shell's.
  return foreground <= 0 || foreground == getpgrp();
}

ProgressBar::~ProgressBar() {
  if (!recent_.empty()) draw("");
}

void ProgressBar::show(const TransferStatus& status) {
  while (!recent_.empty() &&
         (recent_.front().id != status.id || status.seconds - recent_.front().seconds > kRateSeconds)) {
    recent_.pop_front();
  }
  recent_.push_back(status);
  const TransferStatus& first = recent_.front();
  const double gained = static_cast<double>(status.totals.done_bytes) - first.totals.done_bytes;
  const double rate =
      gained > 0 && status.seconds > first.seconds ? gained / (status.seconds - first.seconds) : 0;
  winsize window{};
  const size_t columns =
      ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : kDefaultColumns;
  draw(describe_progress(status.totals, rate, columns - 1));
}

}  // namespace headpond::services
