// What headpond.h asks of the volume itself. Results are as a system call's.
#pragma once

#include <optional>
#include <span>
#include <string_view>

namespace headpond::client::direct {

// Nothing, with nothing done, if it takes ordinary calls: the path is outside, the file is large, or there is
// no hook.
std::optional<long> get(const char* path, std::span<char> buffer);
std::optional<long> put(const char* path, std::string_view bytes);

long sync_replicas();
long cache_paths(size_t directories);
long delegate_writes(size_t min_bytes);

}  // namespace headpond::client::direct
