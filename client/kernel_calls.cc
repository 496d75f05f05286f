// Calls that the kernel serves, once we have put our descriptors in order or taken note.
#include <poll.h>

#include <utility>

#include "client/calls.h"
#include "client/gate.h"
#include "client/location.h"

namespace headpond::client::calls {
namespace {

bool is_spare(int number) { return descriptors().state(number) == DescriptorTable::State::kSpare; }

}  // namespace

long pass_on(const Request& /*request*/) { return kPassOn; }

long refuse(const Request& request, int error) {
  return with_path(request, fs::Follow::kYes, [&](fs::Path& /*path*/) { return as_result(error); });
}

// Every stand-in is always ready, as a regular file is. Only a spare would give the wrong answer.
long poll(const Request& request) {
  if (!descriptors().has_spares()) return kPassOn;
  const std::span watched(request.argument<const pollfd*>(0), request.argument<unsigned>(1));
  if (watched.size() > DescriptorTable::kMaxDescriptors) return kPassOn;
  if (std::ranges::any_of(watched, [](const pollfd& one) { return is_spare(one.fd); })) release_spares();
  return kPassOn;
}

long select(const Request& request) {
  if (!descriptors().has_spares()) return kPassOn;
  constexpr int kBits = 64;
  const int count = std::min(request.argument<int>(0), descriptors().limit());
  for (int index = 1; index <= 3; ++index) {
    const auto* set = request.argument<const uint64_t*>(index);
    for (int number = 0; set != nullptr && number < count; ++number) {
      if ((set[number / kBits] >> number % kBits & 1) != 0 && is_spare(number)) return -EBADF;
    }
  }
  return kPassOn;
}

long watch(const Request& request) {
  return with_description(request.argument<int>(2), [](fs::Description description) {
    return is_path_only(description) ? -EBADF : -EPERM;
  });
}

long set_umask(const Request& request) {
  context().umask.store(request.argument<mode_t>(0) & ACCESSPERMS, std::memory_order_relaxed);
  return kPassOn;
}

// libc makes these calls in every thread, so each hears of the change.
long change_identity(const Request& request) {
  self.connected = false;
  return call_kernel_inside(request.call);
}

long end_thread(const Request& /*request*/) {
  if (!in_vfork_child()) unmap_memory(std::exchange(self.workspace, nullptr), 1);
  return kPassOn;
}

}  // namespace headpond::client::calls
