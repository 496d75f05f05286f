// The calls of headpond.h. They reach the daemon through libc, as the program itself could, and so work with
// or without the hook.
#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "client/headpond.h"
#include "fs/bridge.h"
#include "fs/staging_bridge.h"

namespace headpond::client {
namespace {

using fs::StagingAnswer;
using fs::StagingCall;
using fs::Status;

constexpr int kMaxAttempts = 5;

// It is never left open by a thread's cancellation, which has to wait.
class Connection {
 public:
  Connection() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_); }
  Connection(const Connection&) = delete;
  ~Connection() {
    if (socket_ >= 0) close(socket_);
    pthread_setcancelstate(cancel_state_, nullptr);
  }

  // By way of a descriptor of the socket's directory, whose path may be too long for an address.
  Status open() {
    const char* state = std::getenv(fs::kStateVariable);
    const char* slash = state != nullptr ? std::strrchr(state, '/') : nullptr;
    char path[fs::kMaxPathBytes] = {};
    if (slash == nullptr || static_cast<size_t>(slash - state) >= sizeof path) return ENOTCONN;
    std::memcpy(path, state, slash - state);
    socket_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const int directory = socket_ < 0 ? -1 : ::open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0) return errno == ENOENT ? ENOTCONN : errno;
    sockaddr_un address{.sun_family = AF_UNIX};
    std::snprintf(address.sun_path, sizeof address.sun_path, "/proc/thread-self/fd/%d/%s", directory,
                  fs::kControlSocketName);
    Status status = EINTR;
    while (status == EINTR) {
      status = connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ? 0 : errno;
    }
    close(directory);
    return status == ENOENT || status == ECONNREFUSED ? ENOTCONN : status;
  }

  bool send_all(const void* bytes, size_t size) const {
    for (size_t done = 0; done < size;) {
      const ssize_t count = send(socket_, static_cast<const char*>(bytes) + done, size - done, MSG_NOSIGNAL);
      if (count < 0 && errno != EINTR) return false;
      done += std::max<ssize_t>(count, 0);
    }
    return true;
  }

  Status receive(StagingAnswer& answer, bool interruptible) const {
    for (size_t done = 0; done < sizeof answer;) {
      const ssize_t count = recv(socket_, reinterpret_cast<char*>(&answer) + done, sizeof answer - done, 0);
      if (count == 0 || (count < 0 && errno != EINTR)) return ECONNRESET;
      if (count < 0 && interruptible) return EINTR;
      done += std::max<ssize_t>(count, 0);
    }
    return answer.error;
  }

 private:
  int socket_ = -1;
  int cancel_state_ = 0;
};

Status ask_once(const StagingCall& call, std::span<const char* const> texts, StagingAnswer& answer) {
  fs::MessageHeader header{fs::kStagingCallMark, fs::kStagingCallVersion, sizeof call};
  for (const char* text : texts) header.length += std::strlen(text) + 1;
  Connection connection;
  if (const Status status = connection.open()) return status;
  bool sent = connection.send_all(&header, sizeof header) && connection.send_all(&call, sizeof call);
  for (const char* text : texts) sent = sent && connection.send_all(text, std::strlen(text) + 1);
  return sent ? connection.receive(answer, call.verb == StagingCall::kWait) : ECONNRESET;
}

// A daemon that dies has a successor, which knows its transfers. At worst one is started twice.
bool ask(const StagingCall& call, std::span<const char* const> texts, StagingAnswer& answer) {
  const int saved_errno = errno;
  Status status = ECONNRESET;
  for (int attempt = 0; status == ECONNRESET && attempt < kMaxAttempts; ++attempt) {
    status = ask_once(call, texts, answer);
  }
  errno = status != 0 ? status : saved_errno;
  return status == 0;
}

Status check_path(const char* path) {
  if (path == nullptr || *path == '\0') return EINVAL;
  return strnlen(path, fs::kMaxPathBytes) == fs::kMaxPathBytes ? ENAMETOOLONG : 0;
}

int64_t start(StagingCall::Verb verb, const char* source, const char* destination, unsigned flags) {
  Status status = (flags & ~HEADPOND_VERIFY) != 0 ? EINVAL : check_path(source);
  if (status == 0) status = check_path(destination);
  if (status != 0) {
    errno = status;
    return -1;
  }
  char directory[fs::kMaxPathBytes] = {};
  const char* outer = verb == StagingCall::kIn ? source : destination;
  if (*outer != '/' && getcwd(directory, sizeof directory) == nullptr) return -1;
  const char* const texts[] = {source, destination, directory};
  StagingAnswer answer{};
  return ask({verb, flags & HEADPOND_VERIFY, 0}, texts, answer) ? static_cast<int64_t>(answer.transfer) : -1;
}

int inquire(StagingCall::Verb verb, int64_t transfer, headpond_progress* progress) {
  StagingAnswer answer{};
  if (!ask({verb, 0, static_cast<uint64_t>(transfer)}, {}, answer)) return -1;
  if (progress != nullptr) {
    *progress = {answer.files, answer.failed, answer.done_bytes, answer.total_bytes, {}};
    static_assert(sizeof progress->error == sizeof answer.message);
    std::memcpy(progress->error, answer.message, sizeof answer.message);
  }
  switch (answer.state) {
    case StagingAnswer::kRunning: return HEADPOND_RUNNING;
    case StagingAnswer::kDone: return HEADPOND_DONE;
    case StagingAnswer::kCancelled: return HEADPOND_CANCELLED;
    default: return HEADPOND_FAILED;
  }
}

}  // namespace
}  // namespace headpond::client

using headpond::fs::StagingCall;

int64_t headpond_stage_in(const char* source, const char* destination, unsigned flags) {
  return headpond::client::start(StagingCall::kIn, source, destination, flags);
}

int64_t headpond_stage_out(const char* source, const char* destination, unsigned flags) {
  return headpond::client::start(StagingCall::kOut, source, destination, flags);
}

int headpond_poll(int64_t transfer, headpond_progress* progress) {
  return headpond::client::inquire(StagingCall::kPoll, transfer, progress);
}

int headpond_wait(int64_t transfer, headpond_progress* progress) {
  return headpond::client::inquire(StagingCall::kWait, transfer, progress);
}

int headpond_cancel(int64_t transfer) {
  return headpond::client::inquire(StagingCall::kCancel, transfer, nullptr) < 0 ? -1 : 0;
}
