#include "services/site/request.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "fs/pool.h"
#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/replication/types.h"

namespace headpond::services {
namespace {

constexpr uint64_t kGranuleBytes = 2 << 20;

[[noreturn]] void garbled() {
  throw Failure("the request for a buffer is garbled\nSubmit the job again, with --bb-size.", kExitUsage);
}

void add_replicas(const Site& site, const std::string& text, Space& space) {
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, space.replicas);
  if (error != std::errc() || rest != end || space.replicas > kMaxReplicas) {
    throw Failure(
        fmt::format("--bb-replicas: {} is not a number from 0 to {}", shell_quote(text), kMaxReplicas),
        kExitUsage);
  }
  if (space.replicas > 0 && !space.pool.device.empty()) {
    throw Failure("the pool " + space.pool.name +
                      " is a raw device, and cannot hold replicas\nUse another --bb-medium.",
                  kExitUsage);
  }
  space.hot_replicas = space.replicas - (space.replicas > 1 && !site.warm_directory.empty() ? 1 : 0);
  if (space.total_bytes() <= space.pool.max_bytes) return;
  throw Failure(
      fmt::format("a buffer of {} and its replicas need {} on each node, and the pool {} allows {}\n"
                  "Ask for a smaller --bb-size, or fewer --bb-replicas.",
                  format_size(space.bytes), format_size(space.total_bytes()), space.pool.name,
                  format_size(space.pool.max_bytes)),
      kExitUsage);
}

}  // namespace

Space choose_space(const Site& site, const std::string& pool_name, const std::string& size,
                   const std::string& replicas) {
  const SitePool& pool = site.pool(pool_name);
  if (size.empty() && pool.default_bytes == 0)
    throw Failure("the pool " + pool.name + " has no default size\nAdd --bb-size, as 4G.", kExitUsage);
  const std::optional<uint64_t> bytes = size.empty() ? pool.default_bytes : parse_size(size);
  if (!bytes) {
    throw Failure(
        fmt::format("--bb-size: {} is not a size\nWrite it like 512M, 4G or 1.5T.", shell_quote(size)),
        kExitUsage);
  }
  if (*bytes < fs::kMinPoolBytes || *bytes > pool.max_bytes) {
    throw Failure(fmt::format("a buffer of {} cannot be had in the pool {}\nAsk for {} to {} on each node.",
                              format_size(*bytes), pool.name, format_size(fs::kMinPoolBytes),
                              format_size(pool.max_bytes)),
                  kExitUsage);
  }
  Space space{pool, *bytes / kGranuleBytes * kGranuleBytes};
  if (!replicas.empty()) add_replicas(site, replicas, space);
  return space;
}

std::string encode_space(const Space& space) {
  return fmt::format("{}:{}:{}{}", space.pool.name, space.bytes >> 20, space.pool.dram ? "dram" : "disk",
                     space.replicas == 0 ? "" : fmt::format(":{}:{}", space.replicas, space.hot_replicas));
}

Space decode_space(const Site& site, const std::string& text) {
  // Its slot still needs a place, and is best kept where it outlasts a reboot.
  if (text == kNoSpace) return {*std::ranges::min_element(site.pools, {}, &SitePool::dram), 0};
  const std::vector<std::string> parts = split(text, ":");
  if (parts.size() != 3 && parts.size() != 5) garbled();
  Space space = choose_space(site, parts[0], parts[1] + "M", parts.size() == 5 ? parts[3] : "");
  if (encode_space(space) != text) garbled();  // Then it is not what slurmctld has scheduled.
  return space;
}

// Each word is a letter for its kind, a value, and a zero byte.
std::string encode_request(const JobRequest& request) {
  std::string words = fmt::format("m{}", request.umask) + '\0';
  words += 's' + request.stamp + '\0';
  for (const std::string& text : request.stage_in) words += 'i' + text + '\0';
  for (const std::string& text : request.stage_out) words += 'o' + text + '\0';
  for (const auto& [name, value] : request.profiling) words += fmt::format("v{}={}", name, value) + '\0';
  if (!request.preload) words += {'f', '\0'};
  if (request.datawarp) words += {'d', '\0'};
  if (request.has_directives) words += {'w', '\0'};
  if (request.optimistic) words += {'p', '\0'};
  if (request.summary) words += {'u', '\0'};
  if (request.group) words += {'g', '\0'};
  if (request.shared) words += {'h', '\0'};
  if (!request.spill.empty()) words += 'c' + request.spill + '\0';
  std::string encoded;
  for (const unsigned char byte : words) encoded += fmt::format("{:02x}", byte);
  return encoded;
}

JobRequest decode_request(const std::string& text) {
  if (text.empty() || text.size() % 2 != 0) garbled();
  std::string words;
  for (const char* pair = text.data(); pair != text.data() + text.size(); pair += 2) {
    unsigned char byte = 0;
    if (std::from_chars(pair, pair + 2, byte, 16).ptr != pair + 2) garbled();
    words += static_cast<char>(byte);
  }
  JobRequest request;
  for (const std::string& word : split(words, {"\0", 1})) {
    switch (word[0]) {
      case 'm': std::from_chars(word.data() + 1, word.data() + word.size(), request.umask); break;
      case 's': request.stamp = word.substr(1); break;
      case 'i': request.stage_in.push_back(word.substr(1)); break;
      case 'o': request.stage_out.push_back(word.substr(1)); break;
      case 'v':
        request.profiling[word.substr(1, word.find('=') - 1)] = word.substr(word.find('=') + 1);
        break;
      case 'f': request.preload = false; break;
      case 'd': request.datawarp = true; break;
      case 'w': request.has_directives = true; break;
      case 'p': request.optimistic = true; break;
      case 'u': request.summary = true; break;
      case 'g': request.group = true; break;
      case 'h': request.shared = true; break;
      case 'c': request.spill = word.substr(1); break;
      default: garbled();
    }
  }
  return request;
}

}  // namespace headpond::services
