#include "services/site/request.h"

#include <fmt/core.h>

#include <charconv>

#include "fs/pool.h"
#include "services/base/failure.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

constexpr uint64_t kGranuleBytes = 2 << 20;

[[noreturn]] void garbled() {
  throw Failure("the request for a buffer is garbled\nSubmit the job again, with --bb-size.", kExitUsage);
}

}  // namespace

Space choose_space(const Site& site, const std::string& pool_name, const std::string& size) {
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
  return {pool, *bytes / kGranuleBytes * kGranuleBytes};
}

std::string encode_space(const Space& space) {
  return fmt::format("{}:{}:{}", space.pool.name, space.bytes >> 20, space.pool.dram ? "dram" : "disk");
}

Space decode_space(const Site& site, const std::string& text) {
  const std::vector<std::string> parts = split(text, ":");
  if (parts.size() != 3) garbled();
  Space space = choose_space(site, parts[0], parts[1] + "M");
  if (encode_space(space) != text) garbled();  // Then it is not what slurmctld has scheduled.
  return space;
}

// Each word is a letter for its kind, a value, and a zero byte.
std::string encode_request(const JobRequest& request) {
  std::string words = fmt::format("m{}", request.umask) + '\0';
  words += 's' + request.stamp + '\0';
  for (const std::string& text : request.stage_in) words += 'i' + text + '\0';
  for (const std::string& text : request.stage_out) words += 'o' + text + '\0';
  if (!request.preload) words += {'f', '\0'};
  if (request.datawarp) words += {'d', '\0'};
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
      case 'f': request.preload = false; break;
      case 'd': request.datawarp = true; break;
      default: garbled();
    }
  }
  return request;
}

}  // namespace headpond::services
