// Where there is no hook: programs load the library, and FUSE serves them.
#include <cerrno>

#include "client/direct.h"

namespace headpond::client::direct {

std::optional<long> get(const char* /*path*/, std::span<char> /*buffer*/) { return std::nullopt; }
std::optional<long> put(const char* /*path*/, std::string_view /*bytes*/) { return std::nullopt; }
long sync_replicas() { return -ENOTCONN; }
long cache_paths(size_t /*directories*/) { return 0; }
long delegate_writes(size_t /*min_bytes*/) { return 0; }

}  // namespace headpond::client::direct
