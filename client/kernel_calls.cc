// Calls that the kernel serves, once we have put our descriptors in order or taken note.
#include <linux/aio_abi.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "client/calls.h"
#include "client/location.h"

namespace headpond::client::calls {
namespace {

bool is_spare(int number) { return descriptors().state(number) == DescriptorTable::State::kSpare; }

long lend(int number, std::string_view what) {
  if (!descriptors().knows(number)) return 0;
  if (settings.mounted || is_spare(number)) return lend_to_kernel(number);
  complain_of_no_fuse(what);
  return -EOPNOTSUPP;
}

long lend_rights(msghdr message) {
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr; header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
    const size_t room =
        static_cast<char*>(message.msg_control) + message.msg_controllen - reinterpret_cast<char*>(header);
    if (header->cmsg_len < CMSG_LEN(0) || header->cmsg_len > room) break;  // The kernel will refuse it.
    const std::span numbers(reinterpret_cast<const int*>(CMSG_DATA(header)),
                            (header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    for (const int number : numbers) {
      if (const long status = lend(number, "sending the descriptor of a buffer file")) return status;
    }
  }
  return 0;
}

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

long submit_async(const Request& request) {
  const auto* blocks = request.argument<const iocb* const*>(2);
  for (long index = 0; index < request.argument<long>(1); ++index) {
    if (const long status = lend(static_cast<int>(blocks[index]->aio_fildes), "kernel AIO on a buffer file"))
      return status;
  }
  return kPassOn;
}

long send_message(const Request& request) {
  const auto* messages = request.argument<const mmsghdr*>(1);
  const unsigned count =
      request.call.number == SYS_sendmsg ? 1 : std::min<unsigned>(request.argument<unsigned>(2), IOV_MAX);
  for (unsigned index = 0; index < count; ++index) {
    if (const long status = lend_rights(messages[index].msg_hdr)) return status;
  }
  return kPassOn;
}

long receive_message(const Request& request) {
  if (request.argument<const msghdr*>(1)->msg_controllen != 0) release_spares();
  return kPassOn;
}

// Without FUSE the kernel would only say "not a directory".
long bind(const Request& request) {
  constexpr size_t kNameStart = offsetof(sockaddr_un, sun_path);
  const auto* address = request.argument<const sockaddr_un*>(1);
  const size_t length = request.argument<socklen_t>(2);
  if (settings.mounted || length <= kNameStart || length > sizeof *address || address->sun_family != AF_UNIX)
    return kPassOn;
  const Text<sizeof *address> name(std::string_view(address->sun_path, length - kNameStart));
  static constexpr Rule kNamed{.first = {.path = 0}};
  const hook::Call call{SYS_bind, {reinterpret_cast<long>(name.c_str())}};
  const Request named(call, kNamed);
  Location location(named, kNamed.first, fs::Follow::kNo, false);
  if (location.locate() != 0 || !location.inside()) return kPassOn;
  if (fs::resolve_parent(self.session, self.credentials, location.path()) == fs::kLeftVolume) return kPassOn;
  complain_of_no_fuse("making a socket in the buffer");
  return -EPERM;
}

long set_umask(const Request& request) {
  context().umask.store(request.argument<mode_t>(0) & ACCESSPERMS, std::memory_order_relaxed);
  return kPassOn;
}

// libc makes these calls in every thread, so each hears of the change.
long change_identity(const Request& request) {
  self.connected = false;
  return call_kernel(request.call);
}

}  // namespace headpond::client::calls
