#include "services/sharing/seats.h"

#include <mutex>
#include <thread>

namespace headpond::services {
namespace {

constexpr size_t kMaxAtOnce = 16;

}  // namespace

void Seats::for_each(const std::vector<Seat>& seats, const std::function<void(Seat)>& visit) {
  std::mutex mutex;
  std::exception_ptr first_failure;
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < seats.size(); index = next++) {
      try {
        visit(seats[index]);
      } catch (const SeatLost&) {
        continue;
      } catch (...) {
        const std::lock_guard lock(mutex);
        if (!first_failure) first_failure = std::current_exception();
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (size_t count = 1; count < std::min(seats.size(), kMaxAtOnce); ++count) helpers.emplace_back(work);
    work();
  }
  if (first_failure) std::rethrow_exception(first_failure);
}

}  // namespace headpond::services
