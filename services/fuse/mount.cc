#include "services/fuse/mount.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cstdlib>
#include <shared_mutex>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/base/volume_access.h"
#include "services/buffer/mount_point.h"
#include "services/fuse/call.h"
#include "services/fuse/crew.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kMaxLastingWorkers = 16;

std::shared_mutex own_mount_mutex;
FuseMount* own_mount = nullptr;

void negotiate(void* /*system*/, fuse_conn_info* connection) {
  // The kernel clears set-id bits, since it knows who may keep them.
  // FUSE_CAP_ASYNC_DIO stays on: without it, an io_uring read past the end of a file gets its bytes twice.
  connection->want &= ~(FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_SPLICE_READ);
  connection->want |=
      connection->capable & (FUSE_CAP_IOCTL_DIR | FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_ATOMIC_O_TRUNC);
  connection->time_gran = 1;
  // Releases count as background requests. Any beyond this number would be overtaken by later calls.
  connection->max_background = UINT16_MAX;
}

// Before 3.17 libfuse does not know the request for O_TMPFILE. It is laid out as a create, and so is its
// answer, and create_file tells the two apart by their flags.
void translate(fuse_in_header& request) {
  constexpr uint32_t kCreateNameless = 51;
  if (request.opcode == kCreateNameless) request.opcode = FUSE_CREATE;
}

fuse_session* new_session(FileSystem& system, const std::string& source, bool read_only) {
  fuse_lowlevel_ops operations{.init = negotiate};
  add_name_operations(operations);
  add_attribute_operations(operations);
  add_file_operations(operations);
  add_lock_operations(operations);

  char* options = nullptr;
  fuse_opt_add_opt(&options, "subtype=headpond");
  fuse_opt_add_opt_escaped(&options, ("fsname=" + source).c_str());
  if (system.kernel_checks_modes) fuse_opt_add_opt(&options, "allow_other,default_permissions");
  if (read_only) fuse_opt_add_opt(&options, "ro");
  fuse_args arguments = FUSE_ARGS_INIT(0, nullptr);
  for (const char* word : {"headpond", "-o", static_cast<const char*>(options)})
    fuse_opt_add_arg(&arguments, word);
  fuse_session* session = fuse_session_new(&arguments, &operations, sizeof operations, &system);
  fuse_opt_free_args(&arguments);
  std::free(options);
  return session;
}

// libfuse and fusermount3 give their reasons only on standard error. Returns what `call` wrote there.
template <typename Call>
std::string capture_errors(const Call& call) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) fail_with_errno("cannot make a pipe");
  const Descriptor reading(ends[0]);
  const Descriptor writing(ends[1]);
  const Descriptor saved(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0));
  dup2(writing.get(), STDERR_FILENO);
  call();
  dup2(saved.get(), STDERR_FILENO);
  char text[1024];
  const ssize_t length = read(reading.get(), text, sizeof text);
  return std::string(trim({text, static_cast<size_t>(std::max<ssize_t>(length, 0))}));
}

}  // namespace

std::string why_no_fuse() {
  // fusermount3 opens the device with the user's rights too.
  const Descriptor device(open("/dev/fuse", O_RDWR | O_CLOEXEC));
  if (!device) return "cannot open /dev/fuse: " + error_text(errno);
  if (geteuid() == 0 || access("/etc/mtab", F_OK) == 0) return "";
  return "/etc/mtab is missing, so fusermount3 could not unmount; root can link it to /proc/self/mounts";
}

FuseMount::FuseMount(fs::Volume& volume, fs::Holder holder, std::string path, const std::string& source,
                     bool read_only)
    : path_(std::move(path)),
      system_(std::make_unique<FileSystem>(volume, holder, geteuid() == 0)),
      session_(new_session(*system_, source, read_only), fuse_session_destroy),
      stop_(eventfd(0, EFD_CLOEXEC)) {
  if (const std::string reason = why_no_fuse(); !reason.empty()) throw Failure(reason);
  if (!session_ || !stop_) throw Failure("libfuse could not start a session");
  const std::string complaint = capture_errors([&] { fuse_session_mount(session_.get(), path_.c_str()); });
  const std::optional<dev_t> device = mounted_device(path_);
  if (!device) throw Failure(complaint.empty() ? "the mount was refused" : complaint);
  device_ = *device;

  fcntl(fuse_session_fd(session_.get()), F_SETFL, O_NONBLOCK);
  crew_ = std::make_unique<Crew>(std::clamp(processor_count(), 2U, kMaxLastingWorkers),
                                 std::bind_front(&FuseMount::serve, this));
  const std::lock_guard lock(own_mount_mutex);
  own_mount = this;
}

FuseMount::~FuseMount() {
  {
    const std::lock_guard lock(own_mount_mutex);
    own_mount = nullptr;
  }
  detach_mount(path_);
  eventfd_write(stop_.get(), 1);
  crew_.reset();
  system_->lock_waiter.stop();
}

void FuseMount::wait_for_closes() {
  const std::shared_lock lock(own_mount_mutex);
  if (own_mount == nullptr) return;
  pollfd unread{fuse_session_fd(own_mount->session_.get()), POLLIN, 0};
  const auto deadline = std::chrono::steady_clock::now() + 200ms;
  while (poll(&unread, 1, 0) > 0 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(50us);
  own_mount->system_->closings.wait();
}

void FuseMount::serve(Crew& crew, unsigned worker, bool lasts) {
  // A poller for each worker, so that a request wakes only one of them.
  const Descriptor poller(epoll_create1(EPOLL_CLOEXEC));
  if (!poller) return;
  epoll_event event{.events = EPOLLIN | EPOLLEXCLUSIVE, .data = {.fd = fuse_session_fd(session_.get())}};
  epoll_ctl(poller.get(), EPOLL_CTL_ADD, event.data.fd, &event);
  event = {.events = EPOLLIN, .data = {.fd = stop_.get()}};
  epoll_ctl(poller.get(), EPOLL_CTL_ADD, event.data.fd, &event);

  fuse_buf buffer{};
  while (fuse_session_exited(session_.get()) == 0) {
    fs::Session& session = session_of(system_->volume);
    const bool holding = system_->recent_lookups.release_expired(session);
    const auto limit = holding ? RecentLookups::kHoldTime : lasts ? -1ms : Crew::kIdleLife;
    const int ready = epoll_wait(poller.get(), &event, 1, static_cast<int>(limit.count()));
    if (ready == 0 && !holding) break;
    if (ready != 1) continue;
    if (event.data.fd == stop_.get()) break;
    system_->closings.begin(worker);
    const bool received = fuse_session_receive_buf(session_.get(), &buffer) > 0;
    auto* request = static_cast<fuse_in_header*>(buffer.mem);
    const bool closes = received && (request->opcode == FUSE_RELEASE || request->opcode == FUSE_RELEASEDIR);
    if (!closes) system_->closings.end(worker);
    if (!received) continue;
    translate(*request);
    const Crew::Job job(crew, session, static_cast<pid_t>(request->pid));
    fuse_session_process_buf(session_.get(), &buffer);
    if (closes) system_->closings.end(worker);
  }
  std::free(buffer.mem);
}

}  // namespace headpond::services
