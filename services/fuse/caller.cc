#include "services/fuse/caller.h"

#include <sched.h>

#include <charconv>
#include <sstream>
#include <thread>

#include "fs/bridge.h"
#include "services/base/system.h"

namespace headpond::services {

using namespace std::chrono_literals;

SystemCall call_of(pid_t thread, std::chrono::milliseconds patience) {
  constexpr int kTriesWithoutSleep = 10;
  const auto deadline = std::chrono::steady_clock::now() + patience;
  SystemCall call;
  for (int tries = 0; tries < kTriesWithoutSleep || std::chrono::steady_clock::now() < deadline; ++tries) {
    if (tries >= kTriesWithoutSleep) std::this_thread::sleep_for(100us);
    std::istringstream line(read_file("/proc/" + std::to_string(thread) + "/syscall").value_or(""));
    if (line.view().starts_with("running")) {
      sched_yield();
      continue;
    }
    if (!(line >> call.number)) return {SystemCall::kHidden};
    for (uint64_t& argument : call.arguments) line >> std::hex >> argument;
    break;
  }
  return call;
}

bool has_ending_signal(pid_t thread) {
  const std::string status = read_file("/proc/" + std::to_string(thread) + "/status").value_or("");
  const auto signals = [&](std::string_view label) {
    uint64_t bits = 0;
    if (const size_t place = status.find(label); place != std::string::npos)
      std::from_chars(status.data() + place + label.size(), status.data() + status.size(), bits, 16);
    return bits;
  };
  const uint64_t pending = signals("\nSigPnd:\t") | signals("\nShdPnd:\t");
  return (pending & ~signals("\nSigBlk:\t") & fs::kEndingSignals) != 0;
}

}  // namespace headpond::services
