#include "services/monitor/screen.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include <algorithm>

#include "services/base/failure.h"
#include "services/base/system.h"

namespace headpond::services {
namespace {

// The alternate screen, with no cursor. Lines do not wrap, so one with wide characters cannot push the rest.
constexpr const char* kEnter = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr const char* kLeave = "\x1b[?7h\x1b[?25h\x1b[?1049l";

void put(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

std::string_view clipped(std::string_view text, size_t columns) {
  size_t end = 0;
  while (end < text.size() && ((text[end] & 0xc0) == 0x80 || columns-- > 0)) ++end;
  return text.substr(0, end);
}

}  // namespace

bool Screen::is_possible() {
  if (isatty(STDOUT_FILENO) == 0 || variable("TERM").value_or("dumb") == "dumb") return false;
  const pid_t foreground = tcgetpgrp(STDOUT_FILENO);
  return foreground <= 0 || foreground == getpgrp();
}

Screen::Screen() {
  sigset_t awaited;
  sigemptyset(&awaited);
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH}) sigaddset(&awaited, number);
  signals_ = Descriptor(signalfd(-1, &awaited, SFD_CLOEXEC));
  if (!signals_) fail_with_errno("cannot wait for signals");
  pthread_sigmask(SIG_BLOCK, &awaited, &mask_before_);
  enter();
}

Screen::~Screen() {
  leave();
  pthread_sigmask(SIG_SETMASK, &mask_before_, nullptr);
}

void Screen::enter() {
  // After `bg` this stops us until `fg`, so that the modes which we read are not those of the shell's editor.
  tcdrain(STDIN_FILENO);
  has_keys_ = tcgetattr(STDIN_FILENO, &modes_before_) == 0;
  termios modes = modes_before_;
  modes.c_lflag &= ~(ICANON | ECHO);
  modes.c_cc[VMIN] = 1;
  modes.c_cc[VTIME] = 0;
  if (has_keys_) tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  put(kEnter);
}

void Screen::leave() const {
  put(kLeave);
  if (has_keys_) tcsetattr(STDIN_FILENO, TCSANOW, &modes_before_);
}

void Screen::show(std::vector<Line> lines) {
  lines_ = std::move(lines);
  draw();
}

void Screen::draw() const {
  winsize window{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_row == 0 || window.ws_col == 0)
    window = {.ws_row = 24, .ws_col = 80};
  const size_t rows = window.ws_row;
  std::string text;
  for (size_t row = 0; row < std::min(rows, lines_.size()); ++row) {
    const bool overflows = row + 1 == rows && lines_.size() > rows;
    const Line line = overflows ? Line{fmt::format("and {} more lines", lines_.size() - row)} : lines_[row];
    text += fmt::format("\x1b[{};1H\x1b[K{}{}\x1b[m", row + 1, line.is_heading ? "\x1b[1m" : "",
                        clipped(line.text, window.ws_col));
  }
  if (lines_.size() < rows) text += fmt::format("\x1b[{};1H\x1b[J", lines_.size() + 1);
  put(text);
}

void Screen::obey_signal() {
  signalfd_siginfo received{};
  if (read(signals_.get(), &received, sizeof received) != sizeof received) return;
  if (const auto number = static_cast<int>(received.ssi_signo); number != SIGWINCH) {
    leave();
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
    raise(number);
    pthread_sigmask(SIG_BLOCK, &one, nullptr);
    enter();
  }
  draw();
}

bool Screen::wait_until(std::chrono::steady_clock::time_point time) {
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(time - std::chrono::steady_clock::now());
    pollfd waits[] = {{signals_.get(), POLLIN, 0}, {has_keys_ ? STDIN_FILENO : -1, POLLIN, 0}};
    if (poll(waits, 2, std::max<int>(0, left.count())) == 0) return true;
    if (waits[0].revents != 0) {
      obey_signal();
    } else if (waits[1].revents != 0) {
      char key = 0;
      if (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q') return false;
    }
  }
}

}  // namespace headpond::services
