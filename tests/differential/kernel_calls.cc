// Steps in which the kernel's own objects meet the run's descriptors and their numbers.
#include <linux/aio_abi.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <ctime>

#include "tests/differential/run.h"

namespace headpond::differential {
namespace {

// The preload keeps the number of a closed file taken, and must give it up to whatever makes the next one.
void leave_a_spare(Run& run) { close(open(run.root.c_str(), O_RDONLY)); }

long make_pair(Run& run) {
  int ends[2] = {-1, -1};
  switch (run.below(3)) {
    case 0: SYS(pipe, &ends[0]); break;
    case 1: SYS(pipe2, &ends[0], 0); break;
    default: SYS(socketpair, AF_UNIX, SOCK_STREAM, 0, &ends[0]);
  }
  run.note(std::to_string(ends[0]) + " " + std::to_string(ends[1]));
  close(ends[0]);
  return ends[1];
}

long accept_own_connection(Run& run) {
  const int listener = static_cast<int>(SYS(socket, AF_UNIX, SOCK_STREAM, 0));
  const int caller = socket(AF_UNIX, SOCK_STREAM, 0);
  sockaddr_un name{.sun_family = AF_UNIX};
  auto* address = reinterpret_cast<sockaddr*>(&name);
  socklen_t length = sizeof name;
  long accepted = -1;
  // With no name given, the kernel picks one that is not in use.
  if (bind(listener, address, sizeof name.sun_family) == 0 && listen(listener, 1) == 0 &&
      getsockname(listener, address, &length) == 0 && connect(caller, address, length) == 0) {
    leave_a_spare(run);
    accepted = run.chance(50) ? SYS(accept, listener, nullptr, nullptr)
                              : SYS(accept4, listener, nullptr, nullptr, 0);
  }
  close(listener);
  close(caller);
  return accepted;
}

long open_queue(Run& run) {
  const std::string name = "headpond-differential-" + std::to_string(getpid());
  const long queue = SYS(mq_open, name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600, nullptr);
  if (queue >= 0) syscall(SYS_mq_unlink, name.c_str());
  return queue;
}

long open_own_file_by_handle(Run& run) {
  const int file = static_cast<int>(SYS(memfd_create, std::string("outside"), 0));
  alignas(file_handle) char room[sizeof(file_handle) + MAX_HANDLE_SZ] = {};
  auto* handle = reinterpret_cast<file_handle*>(room);
  handle->handle_bytes = MAX_HANDLE_SZ;
  int mount = 0;
  name_to_handle_at(file, "", handle, &mount, AT_EMPTY_PATH);
  leave_a_spare(run);
  const long again = SYS(open_by_handle_at, file, handle, O_RDONLY);
  close(file);
  return again;
}

long keep_limit(Run& run) {
  rlimit limit{};
  SYS(prlimit64, 0, RLIMIT_NOFILE, nullptr, &limit);
  SYS(setrlimit, RLIMIT_NOFILE, &limit);
  return -1;
}

// Some are refused on some machines, on both sides alike.
long make_any(Run& run) {
  const uint64_t no_signals = 0, landlock_rights = 1;
  perf_event_attr counter{.type = PERF_TYPE_SOFTWARE, .size = sizeof counter, .disabled = 1};
  uint32_t ring_parameters[30] = {};
  switch (run.below(21)) {
    case 0: return SYS(eventfd, 0);
    case 1: return SYS(eventfd2, 0, 0);
    case 2: return SYS(epoll_create, 1);
    case 3: return SYS(signalfd, -1, &no_signals, sizeof no_signals);
    case 4: return SYS(signalfd4, -1, &no_signals, sizeof no_signals, 0);
    case 5: return SYS(inotify_init, 0);
    case 6: return SYS(inotify_init1, 0);
    case 7: return SYS(timerfd_create, CLOCK_MONOTONIC, 0);
    case 8: return SYS(fanotify_init, 0, O_RDONLY);
    case 9: return SYS(userfaultfd, 0);
    case 10: return SYS(io_uring_setup, 1, &ring_parameters[0]);
    case 11: return SYS(perf_event_open, &counter, 0, -1, -1, 0);
    case 12: return SYS(pidfd_open, Unshown{getpid()}, 0);
    case 13: return SYS(landlock_create_ruleset, &landlock_rights, sizeof landlock_rights, 0);
    case 14: return SYS(memfd_secret, 0);
    case 15: return open_queue(run);
    case 16: return open_own_file_by_handle(run);
    case 17: return accept_own_connection(run);
    case 18: return keep_limit(run);
    default: return make_pair(run);
  }
}

void make_kernel_descriptor(Run& run) {
  leave_a_spare(run);
  close(static_cast<int>(make_any(run)));
}

void ask_if_ready(Run& run) {
  const int fd = run.descriptor(Want::kAny);
  if (fd < 0 || Run::is_path_only(fd)) return;  // A stand-in is always ready.
  pollfd watched{fd, run.one_of<short>({POLLIN, POLLOUT, POLLIN | POLLOUT | POLLPRI}), 0};
  fd_set sets[3] = {};
  for (fd_set& set : sets) FD_SET(fd, &set);
  timespec no_time{};
  switch (run.below(4)) {
    case 0: EITHER(poll, &watched, 1U, 0); break;
    case 1: SYS(ppoll, &watched, 1, &no_time, nullptr, 0); break;
    case 2: SYS(select, fd + 1, &sets[0], &sets[1], &sets[2], &no_time); break;
    default: SYS(pselect6, fd + 1, &sets[0], &sets[1], &sets[2], &no_time, nullptr);
  }
  run.note("of " + std::to_string(fd) + ": " + std::to_string(watched.revents));
}

void watch(Run& run) {
  const int fd = run.descriptor(Want::kAny);
  if (run.by_mount(fd)) return;  // epoll takes any file of FUSE's.
  const int poller = static_cast<int>(SYS(epoll_create1, 0));
  epoll_event event{.events = EPOLLIN};
  EITHER(epoll_ctl, poller, EPOLL_CTL_ADD, fd, &event);
  close(poller);
}

void bind_socket(Run& run) {
  const std::string path = run.path(Want::kAbsent);
  sockaddr_un name{.sun_family = AF_UNIX};
  if (!run.features.mounted || path.empty() || path.size() >= sizeof name.sun_path) return;
  path.copy(name.sun_path, path.size());
  const int unbound = socket(AF_UNIX, SOCK_DGRAM, 0);
  EITHER(bind, unbound, reinterpret_cast<const sockaddr*>(&name), socklen_t{sizeof name});
  run.note(run.show(path));
  close(unbound);
}

// A process keeps its context for a while, since taking one down is slow.
aio_context_t context = 0;
pid_t context_owner = 0;

Unshown async_context() {
  if (std::exchange(context_owner, getpid()) != getpid()) {
    context = 0;
    syscall(SYS_io_setup, 1, &context);
  }
  return {static_cast<long>(context)};
}

void transfer_async(Run& run) {
  if (!run.chance(15)) return;
  const int fd = run.descriptor(Want::kFile);
  struct stat status {};
  if (run.lent(fd) || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) return;
  std::string data = run.bytes(run.length());
  iocb request{.aio_lio_opcode = run.one_of<uint16_t>({IOCB_CMD_PREAD, IOCB_CMD_PWRITE}),
               .aio_fildes = static_cast<uint32_t>(fd),
               .aio_buf = reinterpret_cast<uint64_t>(data.data()),
               .aio_nbytes = data.size(),
               .aio_offset = std::abs(run.offset())};
  iocb* requests[] = {&request};
  if (SYS(io_submit, async_context(), 1, &requests[0]) != 1) return;
  io_event done{};
  run.chance(50) ? SYS(io_getevents, async_context(), 1, 1, &done, nullptr)
                 : SYS(io_pgetevents, async_context(), 1, 1, &done, nullptr, nullptr);
  run.note("of " + std::to_string(fd) + ", opcode " + std::to_string(request.aio_lio_opcode) + ": " +
           std::to_string(done.res) + " " + digest(data));
  if (run.chance(20) && SYS(io_destroy, async_context()) == 0) context_owner = 0;
}

// None of these would change anything where it is served.
void try_refused_call(Run& run) {
  const char* root = run.root.c_str();
  const uint64_t beneath[] = {O_PATH, 0, 8};
  uint64_t room[8] = {};
  int mount = 0;
  switch (run.below(8)) {
    case 0: return REFUSED(ENOSYS, setxattrat, AT_FDCWD, root, 0, "", room, sizeof room);
    case 1: return REFUSED(ENOSYS, getxattrat, AT_FDCWD, root, 0, "user.a", room, sizeof room);
    case 2: return REFUSED(ENOSYS, listxattrat, AT_FDCWD, root, 0, room, 0);
    case 3: return REFUSED(ENOSYS, removexattrat, AT_FDCWD, root, 0, "user.absent");
    case 4: return REFUSED(ENOSYS, file_getattr, AT_FDCWD, root, room, sizeof room, 0);
    case 5: return REFUSED(ENOSYS, file_setattr, AT_FDCWD, root, room, 0, 0);
    case 6: return REFUSED(ENOSYS, openat2, AT_FDCWD, root, beneath, sizeof beneath);
    default: return REFUSED(EOPNOTSUPP, name_to_handle_at, AT_FDCWD, root, room, &mount, 0);
  }
}

}  // namespace

std::vector<Step> kernel_steps() {
  return {{"kernel-descriptor", 2, make_kernel_descriptor},
          {"poll", 1, ask_if_ready},
          {"epoll", 1, watch},
          {"bind", 1, bind_socket},
          {"aio", 1, transfer_async},
          {"refused", 1, try_refused_call}};
}

}  // namespace headpond::differential
