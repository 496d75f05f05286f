#include "client/direct.h"

#include <sys/prctl.h>

#include "client/growth.h"
#include "client/location.h"
#include "client/rules.h"
#include "fs/journal.h"
#include "fs/whole_file.h"

namespace headpond::client::direct {
namespace {

template <typename Inside>
long with_whole_file(const Request& request, fs::Follow follow, const Inside& inside) {
  Location location(request, request.rule.first, follow, false);
  const long result = follow_path(request, location, inside, [] { return kPassOn; });
  return result == -EFBIG || result == -fs::kSpecialFile ? kPassOn : result;
}

long serve_get(const Request& request) {
  return with_whole_file(request, fs::Follow::kYes, [&](fs::Path& path) {
    const std::span buffer = request.array<char>(1, request.argument<size_t>(2));
    return as_result(fs::get_file(self.session, self.credentials, path, buffer));
  });
}

long serve_put(const Request& request) {
  const auto size = request.argument<size_t>(2);
  if (size > file_size_limit()) return kPassOn;
  const mode_t mode = DEFFILEMODE & ~context().umask.load(std::memory_order_relaxed);
  return with_whole_file(request, fs::Follow::kNo, [&](fs::Path& path) {
    const std::string_view bytes(request.array<const char>(1, size).data(), size);
    return as_result(fs::put_file(self.session, self.credentials, path, mode, bytes));
  });
}

long serve_dsync(const Request& /*request*/) {
  const fs::Status status = connect();
  return as_result(status != 0 ? status : fs::wait_for_replicas(process.volume));
}

// Where Yama rules, only a process's ancestors and the one that it names may read its memory.
long admit_delegates(const Request& /*request*/) {
  if (connect() != 0) return 0;
  if (const pid_t daemon = process.volume.header().delegates_pid.get())
    raw_syscall(SYS_prctl, PR_SET_PTRACER, daemon, 0, 0, 0);
  return 0;
}

std::optional<long> call(const Rule& rule, const char* path, const void* bytes, size_t size) {
  const long result = dispatch_directly(
      {-1, {reinterpret_cast<long>(path), reinterpret_cast<long>(bytes), static_cast<long>(size)}}, rule);
  return result == kPassOn ? std::nullopt : std::optional(result);
}

}  // namespace

std::optional<long> get(const char* path, std::span<char> buffer) {
  static constexpr Rule kRule{serve_get, {.path = 0}};
  return call(kRule, path, buffer.data(), buffer.size());
}

std::optional<long> put(const char* path, std::string_view bytes) {
  static constexpr Rule kRule{serve_put, {.path = 0}};
  return call(kRule, path, bytes.data(), bytes.size());
}

long sync_replicas() {
  static constexpr Rule kRule{.handler = serve_dsync, .traits = Rule::kAlways};
  return call(kRule, nullptr, nullptr, 0).value_or(-ENOTCONN);
}

long cache_paths(size_t directories) { return as_result(process.volume.paths().resize(directories)); }

long delegate_writes(size_t min_bytes) {
  static constexpr Rule kRule{.handler = admit_delegates, .traits = Rule::kAlways};
  process.volume.min_delegated_bytes().set(min_bytes);
  if (min_bytes != 0) call(kRule, nullptr, nullptr, 0);
  return 0;
}

}  // namespace headpond::client::direct
