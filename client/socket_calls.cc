// Descriptors that travel over sockets, and sockets that are named in the buffer.
#include <sys/socket.h>
#include <sys/un.h>

#include "client/calls.h"
#include "client/location.h"
#include "client/signals.h"

namespace headpond::client::calls {
namespace {

long lend(int number) {
  if (!descriptors().knows(number)) return 0;
  if (settings.mounted || descriptors().state(number) == DescriptorTable::State::kSpare)
    return lend_to_kernel(number);
  complain_of_no_fuse("sending the descriptor of a buffer file");
  return -EOPNOTSUPP;
}

// Calls `visit` with each descriptor that a message carries, until it returns an error.
template <typename Visit>
long for_each_right(msghdr message, const Visit& visit) {
  message.msg_control = user_pointer(static_cast<char*>(message.msg_control), message.msg_controllen);
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr; header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
    const size_t room =
        static_cast<char*>(message.msg_control) + message.msg_controllen - reinterpret_cast<char*>(header);
    if (header->cmsg_len < CMSG_LEN(0) || header->cmsg_len > room) break;  // The kernel will refuse it.
    const std::span numbers(reinterpret_cast<const int*>(CMSG_DATA(header)),
                            (header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    for (const int number : numbers) {
      if (const long status = visit(number)) return status;
    }
  }
  return 0;
}

// The mark comes first: other files would answer an ioctl of ours in ways of their own.
void adopt_received(int number, bool close_on_exec) {
  struct stat found {};
  if (!was_lent(number) || raw_syscall(SYS_fstat, number, &found) != 0 ||
      found.st_dev != settings.mount_device)
    return;
  const auto description = description_behind(number);
  if (description) adopt(number, {*description, StandIn::kMountFile, close_on_exec});
}

}  // namespace

long send_message(const Request& request) {
  const auto* messages = request.argument<const mmsghdr*>(1);
  const unsigned count =
      request.call.number == SYS_sendmsg ? 1 : std::min<unsigned>(request.argument<unsigned>(2), IOV_MAX);
  for (unsigned index = 0; index < count; ++index) {
    if (const long status = for_each_right(messages[index].msg_hdr, lend)) return status;
  }
  return kPassOn;
}

long receive_message(const Request& request) {
  const auto* message = request.argument<const msghdr*>(1);
  if (message->msg_controllen == 0) return kPassOn;
  release_spares();
  if (!settings.mounted) return kPassOn;
  const long result = call_kernel_cancellably(request.call);
  if (result < 0) return result;
  const bool close_on_exec = (request.argument<int>(2) & MSG_CMSG_CLOEXEC) != 0;
  for_each_right(*message, [&](int number) {
    adopt_received(number, close_on_exec);
    return 0L;
  });
  return result;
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

}  // namespace headpond::client::calls
