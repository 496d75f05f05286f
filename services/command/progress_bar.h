// A transfer's progress, on one line of the terminal.
#pragma once

#include <chrono>
#include <deque>

#include "services/buffer/transfers.h"

namespace headpond::services {

// As "[####      ]  40%  1.2 GiB of 3 GiB  600 MiB/s  0:03 left", cut to `columns`.
std::string describe_progress(const TransferTotals& totals, double bytes_per_second, size_t columns);

// Draws on standard error, and wipes the line when it goes.
class ProgressBar {
 public:
  static bool is_wanted();

  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(const TransferStatus& status);

 private:
  std::deque<TransferStatus> recent_;
};

}  // namespace headpond::services
