// The whole terminal, taken over by `top` and given back as it was.
#pragma once

#include <termios.h>

#include <chrono>
#include <csignal>

#include "services/base/descriptor.h"
#include "services/monitor/display.h"

namespace headpond::services {

// Make it before any thread, since it blocks the signals that it waits for.
class Screen {
 public:
  static bool is_possible();

  Screen();
  Screen(const Screen&) = delete;
  ~Screen();

  // What does not fit is cut off.
  void show(std::vector<Line> lines);

  // False if the user has quit. It redraws after a resize. A signal that stops or ends the process does so,
  // with the terminal put back first.
  bool wait_until(std::chrono::steady_clock::time_point time);

 private:
  void enter();
  void leave() const;
  void draw() const;
  void obey_signal();

  sigset_t mask_before_{};
  Descriptor signals_;
  termios modes_before_{};
  bool has_keys_ = false;
  std::vector<Line> lines_;
};

}  // namespace headpond::services
