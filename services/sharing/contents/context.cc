#include "services/sharing/contents/context.h"

#include <cstring>

namespace headpond::services::contents {
namespace {

constexpr unsigned kStartShift = 42;  // Leaves room for a month of a million numbers a second.

Numbers decode(std::string_view bytes, size_t least_numbers) {
  Numbers numbers(bytes.size() / sizeof(uint64_t));
  if (numbers.size() < least_numbers) throw Failure("the shared tree's log has a damaged record of a file");
  std::copy_n(bytes.data(), numbers.size() * sizeof(uint64_t), reinterpret_cast<char*>(numbers.data()));
  return numbers;
}

}  // namespace

std::string encode(std::span<const uint64_t> numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()};
}

std::string key_of(Key kind, GlobalId id, uint64_t detail) {
  return fs::raw(kind) + encode(std::array{id.number, id.life, detail});
}

Context::Context(fs::Volume& its_volume, LeaseLog& its_log, Seats& its_seats, Leases& its_leases)
    : volume(its_volume), log(its_log), seats(its_seats), leases(its_leases) {
  const std::string key(1, fs::raw(Key::kStarts));
  uint64_t starts = 0;
  log.for_each(key, [&](std::string_view /*key*/, std::string_view value) { starts = decode(value, 1)[0]; });
  log.write({{key, encode(std::array{starts + 1})}});
  last_number_ = starts << kStartShift;
}

void Context::restore(Key kind, size_t least_numbers, const Restore& visit) {
  std::map<Numbers, Numbers> records;
  log.for_each(std::string(1, fs::raw(kind)), [&](std::string_view key, std::string_view value) {
    records[decode(key.substr(1), 3)] = decode(value, least_numbers);
  });
  std::vector<LeaseLog::Change> gone;
  for (const auto& [name, numbers] : records) {
    const GlobalId id{name[0], name[1]};
    if (const Node node = leases.find(id); node != Node::kNone) {
      visit(node, id, name[2], numbers);
    } else {
      gone.push_back({key_of(kind, id, name[2]), std::nullopt});
    }
  }
  if (!gone.empty()) log.write(gone);
}

}  // namespace headpond::services::contents
