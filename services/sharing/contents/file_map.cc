#include "services/sharing/contents/file_map.h"

#include <set>

namespace headpond::services::contents {
namespace {

constexpr size_t kCutNumbers = 2, kPieceNumbers = 4;
constexpr size_t kKeyNumbers = 4;  // About what a record takes beside its value.
constexpr size_t kMaxCopiedPieces = 1024;

void add_piece(Numbers& edit, ByteRange range, const Origin& origin) {
  edit.insert(edit.end(), {range.first, range.end, fs::raw(origin.seat), origin.stamp});
}

}  // namespace

LeaseLog::Change FileMap::head(uint64_t size) const {
  return {key_of(Key::kHome, id_), encode(std::array<uint64_t, 3>{size, fs::raw(appender_), token_})};
}

void FileMap::log_edit(const Numbers& edit, std::vector<LeaseLog::Change> with) {
  with.push_back({key_of(Key::kEdit, id_, next_edit_), encode(edit)});
  context_.log.write(with);
  ++next_edit_;
  logged_numbers_ += kKeyNumbers + edit.size();
}

void FileMap::make_edit(const Numbers& edit) {
  pieces_.erase({edit[0], edit[1]});
  for (size_t at = kCutNumbers; at + kPieceNumbers <= edit.size(); at += kPieceNumbers)
    pieces_.assign({edit[at], edit[at + 1]}, {Seat(edit[at + 2]), edit[at + 3]});
}

// Writes the map out as edits that change nothing, after which the earlier ones are not needed.
void FileMap::shorten_log() {
  if (logged_numbers_ < 4 * kPieceNumbers * pieces_.entries().size() + 512) return;
  const uint64_t first_copy = next_edit_;
  logged_numbers_ = 0;  // Also if this fails, so that it is not tried at every change.
  Numbers edit = start_edit(kWholeFile);
  for (const auto& [first, piece] : pieces_.entries()) {
    if (edit.size() == kCutNumbers + kPieceNumbers * kMaxCopiedPieces) {
      edit[1] = first;
      log_edit(edit, {});
      edit = start_edit({first, fs::kMaxFileBytes});
    }
    add_piece(edit, {first, piece.end}, piece.value);
  }
  std::vector<LeaseLog::Change> old;
  for (uint64_t number = first_edit_; number < first_copy; ++number)
    old.push_back({key_of(Key::kEdit, id_, number), {}});
  log_edit(edit, old);
  first_edit_ = first_copy;
}

void FileMap::begin(const Standing& standing, const Ranges& data) {
  Numbers edit = start_edit(kWholeFile);
  for (const ByteRange& range : data) add_piece(edit, range, {id_.home(), standing.version});
  log_edit(edit, {head(standing.size)});
  make_edit(edit);
  size_ = standing.size;
  version_ = standing.version;
}

void FileMap::restore(Key kind, uint64_t detail, const Numbers& numbers) {
  if (kind == Key::kHome) {
    // A new version, since other nodes may have heard of one that the log lacks.
    version_ = context_.next_number();
    size_ = numbers[0];
    appender_ = Seat(numbers[1]);
    token_ = numbers[2];
  } else if (kind == Key::kEdit) {
    if (next_edit_ == 0) first_edit_ = detail;
    next_edit_ = detail + 1;
    logged_numbers_ += kKeyNumbers + numbers.size();
    make_edit(numbers);
  } else {
    latest_[detail] = {numbers[0], numbers[1]};
  }
}

void FileMap::end() {
  std::vector<LeaseLog::Change> changes{{key_of(Key::kHome, id_), {}}};
  for (uint64_t number = first_edit_; number < next_edit_; ++number)
    changes.push_back({key_of(Key::kEdit, id_, number), {}});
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
  const bool publishes = change.kind() == wire::Change::PUBLISH;
  const Ranges ranges = publishes ? read(change.ranges()) : Ranges();
  const uint64_t source = 2 * uint64_t{fs::raw(caller)} + (publishes ? 0 : 1);
  Latest& latest = latest_[source];
  if (change.sequence() <= latest.sequence) return {.stamp = latest.stamp};

  Outcome outcome{.stamp = context_.next_number(), .previous = version_};
  uint64_t size = size_;
  if (publishes) {
    if (!ranges.empty()) size = std::max(size, ranges.back().end);
  } else if (change.kind() == wire::Change::PUNCH) {
    outcome.cut = {change.first(), change.end()};
  } else if (change.kind() == wire::Change::RESIZE || change.first() > size) {
    size = change.first();
    outcome.cut = {size, fs::kMaxFileBytes};
  }
  std::set<Seat> losers;
  pieces_.for_each(outcome.cut, [&](ByteRange /*part*/, const Origin& origin) {
    losers.insert(origin.seat);
    return true;
  });
  outcome.losers.assign(losers.begin(), losers.end());

  Numbers edit = start_edit(outcome.cut);
  for (const ByteRange& range : ranges) add_piece(edit, range, {caller, outcome.stamp});
  log_edit(edit,
           {head(size),
            {key_of(Key::kSequence, id_, source), encode(std::array{change.sequence(), outcome.stamp})}});
  make_edit(edit);
  size_ = size;
  latest = {change.sequence(), outcome.stamp};
  version_ = outcome.stamp;
  try {
    shorten_log();
  } catch (
      const Failure&) {  // NOLINT(bugprone-empty-catch): the pool is full, and the log is right as it is.
  }
  return outcome;
}

void FileMap::set_appender(Seat seat) {
  appender_ = seat;
  token_ = context_.next_number();
  context_.log.write({head(size_)});
}

}  // namespace headpond::services::contents
