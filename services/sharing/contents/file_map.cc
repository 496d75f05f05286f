#include "services/sharing/contents/file_map.h"

#include <set>
#include <utility>

namespace headpond::services::contents {

std::vector<LeaseLog::Change> FileMap::records(const RangeMap<Origin>::Undo& touched) const {
  std::vector<LeaseLog::Change> changes{
      {key_of(Key::kHome, id_), encode(std::array<uint64_t, 3>{size_, fs::raw(appender_), token_})}};
  for (const auto& [first, before] : touched) {
    changes.push_back({key_of(Key::kPiece, id_, first), {}});
    const auto found = pieces_.entries().find(first);
    if (found == pieces_.entries().end()) continue;
    const auto& [end, origin] = found->second;
    changes.back().value = encode(std::array<uint64_t, 3>{end, fs::raw(origin.seat), origin.stamp});
  }
  return changes;
}

void FileMap::begin(const Standing& standing, const Ranges& data) {
  size_ = standing.size;
  RangeMap<Origin>::Undo touched;
  pieces_ = {};
  for (const ByteRange& range : data) pieces_.assign(range, {id_.home(), standing.version}, &touched);
  context_.log.write(records(touched));
  version_ = standing.version;
}

void FileMap::restore(Key kind, uint64_t detail, const Numbers& numbers) {
  if (kind == Key::kHome) {
    // A new version, since other nodes may have heard of one that the log lacks.
    version_ = context_.next_number();
    size_ = numbers[0];
    appender_ = Seat(numbers[1]);
    token_ = numbers[2];
  } else if (kind == Key::kPiece) {
    pieces_.restore({detail, numbers[0]}, {Seat(numbers[1]), numbers[2]});
  } else {
    latest_[detail] = {numbers[0], numbers[1]};
  }
}

void FileMap::end() {
  std::vector<LeaseLog::Change> changes{{key_of(Key::kHome, id_), {}}};
  for (const auto& [first, entry] : pieces_.entries())
    changes.push_back({key_of(Key::kPiece, id_, first), {}});
  for (const auto& [source, latest] : latest_) changes.push_back({key_of(Key::kSequence, id_, source), {}});
  context_.log.write(changes);
}

wire::Map FileMap::show(ByteRange range, size_t max_pieces) const {
  wire::Map map;
  write(standing(), *map.mutable_standing());
  map.set_first(range.first);
  map.set_end(fs::kMaxFileBytes);
  Ranges ranges;
  pieces_.for_each({range.first, fs::kMaxFileBytes}, [&](ByteRange part, const Origin& origin) {
    if (ranges.size() == max_pieces || part.first >= range.end) {
      map.set_end(part.first);
      return false;
    }
    ranges.push_back(part);
    map.add_seats(fs::raw(origin.seat));
    map.add_stamps(origin.stamp);
    return true;
  });
  write(ranges, *map.mutable_ranges());
  return map;
}

FileMap::Outcome FileMap::apply(const wire::Change& change, Seat caller) {
  const Ranges ranges = read(change.ranges());
  const bool publishes = change.kind() == wire::Change::PUBLISH;
  const uint64_t source = 2 * uint64_t{fs::raw(caller)} + (publishes ? 0 : 1);
  Latest& latest = latest_[source];
  if (change.sequence() <= latest.sequence) return {.stamp = latest.stamp};

  Outcome outcome{.stamp = context_.next_number(), .previous = version_};
  RangeMap<Origin>::Undo undo;
  const uint64_t old_size = size_;
  if (publishes) {
    for (const ByteRange& range : ranges) pieces_.assign(range, {caller, outcome.stamp}, &undo);
    if (!ranges.empty()) size_ = std::max(size_, ranges.back().end);
  } else if (change.kind() == wire::Change::PUNCH) {
    outcome.cut = {change.first(), change.end()};
  } else if (change.kind() == wire::Change::RESIZE || change.first() > size_) {
    size_ = change.first();
    outcome.cut = {size_, fs::kMaxFileBytes};
  }
  std::set<Seat> losers;
  pieces_.for_each(outcome.cut, [&](ByteRange /*part*/, const Origin& origin) {
    losers.insert(origin.seat);
    return true;
  });
  outcome.losers.assign(losers.begin(), losers.end());
  pieces_.erase(outcome.cut, &undo);

  try {
    std::vector<LeaseLog::Change> changes = records(undo);
    changes.push_back(
        {key_of(Key::kSequence, id_, source), encode(std::array{change.sequence(), outcome.stamp})});
    context_.log.write(changes);
  } catch (...) {
    pieces_.roll_back(undo);
    size_ = old_size;
    throw;
  }
  latest = {change.sequence(), outcome.stamp};
  version_ = outcome.stamp;
  return outcome;
}

void FileMap::set_appender(Seat seat) {
  appender_ = seat;
  token_ = context_.next_number();
  context_.log.write(records({}));
}

}  // namespace headpond::services::contents
