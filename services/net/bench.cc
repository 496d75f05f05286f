// transport-bench TRANSPORT [MIB]: what calls cost between two processes on loopback, with no volume behind
// them. Prints one row a line, with its nanoseconds for a call or for a MiB.
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <future>

#include "services/group/files.h"
#include "services/net/transport.h"

namespace headpond::services {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMib = 1 << 20;
constexpr size_t kTransferBytes = 8 * kMib;
constexpr size_t kCallsPerMib = 8;
enum BenchMethod : uint8_t { kPull = kSpreadMethods, kPush };

// Ends when it is killed. The body of a request is where in its memory the bytes go, or come from.
[[noreturn]] void serve(const TransportOptions& options, size_t size, int ready) {
  std::string memory(size, 's');
  const std::unique_ptr<Transport> transport = open_transport(options);
  const auto at = [&](std::string_view body) { return memory.data() + std::stoull(std::string(body)); };
  transport->serve(kPull, [&](std::string_view body, Incoming& incoming) {
    incoming.pull(0, {{at(body), incoming.readable_bytes()}});
    return "";
  });
  transport->serve(kPush, [&](std::string_view body, Incoming& incoming) {
    incoming.push(0, {{at(body), incoming.writable_bytes()}});
    return "";
  });
  dprintf(ready, "%s", transport->self().address.c_str());
  for (;;) pause();
}

void measure(Transport& transport, const Peer& peer, size_t size) {
  std::string memory(size, 'c');
  const auto call = [&](Method method, size_t offset, size_t bytes) {
    CallOptions options{deadline_in(std::chrono::minutes(1))};
    if (method == kPull) options.readable = {{memory.data() + offset, bytes}};
    if (method == kPush) options.writable = {{memory.data() + offset, bytes}};
    transport.call(peer, method, std::to_string(offset), options);
  };
  const auto round_trip = [&](const char* row, size_t bytes) {
    const size_t calls = size / kMib * kCallsPerMib;
    const Clock::time_point start = Clock::now();
    for (size_t i = 0; i < calls; ++i) call(kPull, 0, bytes);
    std::printf("%s %zu\n", row, std::chrono::nanoseconds(Clock::now() - start).count() / calls);
  };
  const auto bulk = [&](const char* row, Method method, size_t streams) {
    const Clock::time_point start = Clock::now();
    std::vector<std::future<void>> running(streams);
    for (size_t i = 0; i < streams; ++i) {
      running[i] = std::async(std::launch::async, [&, i] {
        for (size_t at = i * kTransferBytes; at < size; at += streams * kTransferBytes)
          call(method, at, kTransferBytes);
      });
    }
    for (std::future<void>& stream : running) stream.get();
    std::printf("%s %zu\n", row, std::chrono::nanoseconds(Clock::now() - start).count() / (size / kMib));
  };

  for (int i = 0; i < 4; ++i) call(i % 2 == 0 ? kPull : kPush, 0, kTransferBytes);  // Connects both ways.
  round_trip("round-trip", 0);
  round_trip("round-trip-4k", 4096);
  memory.assign(size, 'p');
  bulk("pull", kPull, 1);
  bulk("pull-2", kPull, 2);
  memory.assign(size, 'c');
  bulk("push", kPush, 1);
  if (memory.find_first_not_of('p') != std::string::npos) throw Failure("the bytes did not come back");
}

void run(const std::string& transport, size_t mib) {
  const size_t size = std::max<size_t>(mib * kMib / kTransferBytes, 1) * kTransferBytes;
  const TransportOptions options{
      .transport = transport, .name = "bench", .secret = draw_secret(), .host = "127.0.0.1"};
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) fail_with_errno("cannot make a pipe");
  const pid_t server = fork();
  if (server < 0) fail_with_errno("cannot start the peer");
  if (server == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    serve(options, size, ends[1]);
  }
  close(ends[1]);
  std::array<char, 512> address{};
  const std::shared_ptr<void> ending(nullptr, [&](void*) {
    kill(server, SIGKILL);
    waitpid(server, nullptr, 0);
    remove_traces_of(address.data());
  });
  if (read(ends[0], address.data(), address.size() - 1) <= 0) throw Failure("the peer did not start");
  measure(*open_transport(options), {options.name, address.data()}, size);
}

}  // namespace
}  // namespace headpond::services

int main(int count, char** words) try {
  if (count < 2) throw headpond::services::Failure("usage: transport-bench TRANSPORT [MIB]");
  headpond::services::run(words[1], count > 2 ? std::stoul(words[2]) : 256);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "transport-bench: %s\n", error.what());
  return 1;
}
