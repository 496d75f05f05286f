#include "services/daemon/daemon.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <csignal>
#include <semaphore>

#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/daemon/buffer.h"
#include "services/daemon/log.h"
#include "services/daemon/staging_calls.h"

namespace headpond::services {
namespace {

constexpr int kMaxConnections = 1024;  // Every rank may be waiting for a transfer.
constexpr timeval kMessageTimeout = {10, 0};

Reply reply_for(const std::exception& error) {
  const auto* failure = dynamic_cast<const Failure*>(&error);
  return {.exit_status = failure != nullptr ? failure->exit_status() : kExitFailure, .message = error.what()};
}

// The daemon ends here and nowhere else, with its other threads wherever they are.
void conclude(const Reply& reply) {
  if (reply.stopped) _exit(0);
  if (reply.exit_status != 0) write_log(reply.message);
}

bool is_trusted(int connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         (peer.uid == geteuid() || peer.uid == 0);
}

// A command that has been stopped reads nothing, and must not hold the transfer up.
void send_progress(int connection, const TransferStatus& status) {
  pollfd state{connection, POLLOUT, 0};
  if (poll(&state, 1, 0) > 0 && state.revents == POLLOUT) {
    send_message(connection, encode(Reply{.transfers = {status}, .is_progress = true}));
  }
}

void answer(Buffer& buffer, int connection) {
  if (!is_trusted(connection)) return;
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(connection, SOL_SOCKET, option, &kMessageTimeout, sizeof kMessageTimeout);
  }
  Caller caller{[connection] {
    pollfd state{connection, 0, 0};
    return poll(&state, 1, 0) > 0;
  }};
  Reply reply;
  try {
    bool is_staging_call = false;
    const std::optional<std::string> message = receive_message(connection, is_staging_call);
    if (!message) return;
    if (is_staging_call) {
      const fs::StagingAnswer result = answer_staging_call(buffer, *message, caller);
      uninterrupted([&] { return send(connection, &result, sizeof result, MSG_NOSIGNAL); });
      return;
    }
    const auto request = decode<Request>(*message);
    if (request.progress)
      caller.show_progress = [&](const TransferStatus& status) { send_progress(connection, status); };
    reply = buffer.handle(request, caller);
    send_message(connection, encode(reply));
  } catch (const std::exception& error) {
    send_message(connection, encode(reply_for(error)));
  }
  conclude(reply);
}

[[noreturn]] void serve(Buffer& buffer, int listener) {
  const std::jthread unused([&] {
    for (;;) conclude(buffer.stop_when_unused());
  });
  const std::jthread awaited_others([&] {
    for (;;) conclude(buffer.stop_after_others());
  });
  const std::jthread terminated([&] {
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGTERM);
    for (;;) {
      if (sigwaitinfo(&awaited, nullptr) == SIGTERM) conclude(buffer.stop_unless_used());
    }
  });
  std::counting_semaphore<kMaxConnections> room(kMaxConnections);
  for (;;) {
    room.acquire();
    try {
      Descriptor connection(uninterrupted([&] { return accept4(listener, nullptr, nullptr, SOCK_CLOEXEC); }));
      if (!connection) fail_with_errno("cannot accept a connection");
      std::thread([&, connection = std::move(connection)] {
        answer(buffer, connection.get());
        room.release();
      }).detach();
    } catch (const std::exception& error) {
      write_log(error.what());
      room.release();
      std::this_thread::sleep_for(std::chrono::seconds(1));
    }
  }
}

}  // namespace

void run_daemon(const Home& home, fs::Pool& pool, int listener, Descriptor ready, bool is_new) {
  prctl(PR_SET_NAME, kDaemonName);
  std::optional<Record> record;
  std::optional<Buffer> buffer;
  try {
    record = home.read_record();
    if (!record || pool.volume().stopped()) {  // The last daemon died while it removed the buffer.
      if (record) remove_buffer(home, *record, &pool);
      home.remove();
      _exit(0);
    }
    std::string notes = is_new && !pool.salvage_note().empty() ? pool.salvage_note() + "\n" : "";
    buffer.emplace(home, *record, pool, is_new, notes);
    if (!notes.empty()) write_log(notes);
    send_message(ready.get(), encode(Reply{.message = std::string(trim(notes))}));
    ready.close();
    is_new = false;
    serve(*buffer, listener);
  } catch (const std::exception& error) {
    write_log(error.what());
    if (is_new && record) remove_buffer(home, *record, &pool);
    send_message(ready.get(), encode(reply_for(error)));
    _exit(is_new ? 0 : kExitFailure);
  }
}

}  // namespace headpond::services
