// Lets a request wait for the closes that came before it.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <span>
#include <thread>

#include "fs/shared.h"

namespace headpond::services {

// close() and exit() queue a file's release and do not wait for the answer. Requests are read in order, but
// by several workers, so the program's next one could find the file's locks and space still taken.
class Closings {
 public:
  static constexpr unsigned kMaxWorkers = 160;

  // A worker calls one before it reads a request, and the other once that is known not to be a release, or
  // has been served.
  void begin(unsigned worker) {
    used_.raise_to(worker + 1);
    counts_[worker].value.fetch_add(1, std::memory_order_seq_cst);
  }
  void end(unsigned worker) { counts_[worker].value.fetch_add(1, std::memory_order_release); }

  // Returns once every release that was read before the caller's request has been served, or after a
  // second: a release can be stuck behind a stopped process.
  void wait() const {
    using namespace std::chrono_literals;
    const auto start = std::chrono::steady_clock::now();
    for (const Count& count : std::span(counts_).first(used_.get())) {
      const uint64_t seen = count.value.load(std::memory_order_seq_cst);
      while (seen % 2 != 0 && count.value.load(std::memory_order_acquire) == seen) {
        const auto waited = std::chrono::steady_clock::now() - start;
        if (waited > 1s) return;
        waited < 1ms ? std::this_thread::yield() : std::this_thread::sleep_for(1ms);
      }
    }
  }

 private:
  struct alignas(64) Count {
    std::atomic<uint64_t> value{0};
  };

  std::array<Count, kMaxWorkers> counts_;
  fs::Shared<unsigned> used_{};
};

}  // namespace headpond::services
