#include "services/sharing/stripes/dealer.h"

#include <algorithm>

#include "services/sharing/stripes/workshop.h"
#include "services/spread/tree.h"

namespace headpond::services::stripes {
namespace {

constexpr uint64_t kMinStripeBytes = 4 << 20;
constexpr uint64_t kMinPlacedBytes = 1 << 20;     // A smaller file stays here until this pool is half full.
constexpr uint64_t kMinDealtOutBytes = 64 << 10;  // A smaller one costs less to fetch than to open twice.
constexpr size_t kHoldingsAtOnce = 1 << 20;
constexpr std::chrono::seconds kPatienceWithStragglers{10};

uint64_t size_of(const Stripes::File& file) { return file.version.attributes.st_size; }

Status find_all_data(Store& store, Store::Handle file, Store::Range within, Ranges& found) {
  while (within.start < within.end) {
    const Result<Store::Range> data = store.find_data(file, within.start);
    if (!data || data->start >= within.end) return data.error() == ENXIO ? 0 : data.error();
    within.start = std::clamp(data->end, data->start + 1, within.end);
    found.push_back({data->start, within.start});
  }
  return 0;
}

}  // namespace

Dealer::Dealer(const Parts& parts, bool inward) : parts_(parts), inward_(inward), token_(make_token()) {}

Status Dealer::with_crew(const File& file, uint64_t digest, fs::Callback<Status(Crew&, bool)> deal) const {
  const TransferContext& context = file.item.context();
  struct stat draft {};
  Status status = context.to.stat(file.handles.draft, "", draft);
  if (status == 0) status = context.to.truncate(file.handles.draft, size_of(file));
  if (status != 0) return status;
  Share model;
  model.set_inward(inward_);
  model.set_source(file.item.source_path());
  model.set_source_inode(file.version.attributes.st_ino);
  model.set_source_digest(digest);
  model.set_draft(join_path(file.item.directory->destination.path, file.draft_name));
  model.set_draft_inode(draft.st_ino);
  model.set_old_bytes(file.handles.old_bytes);
  model.set_transfer(token_);
  model.set_bandwidth(context.throttle.bytes_per_second());
  Crew crew(parts_, file, model, silences_);
  status = deal(crew, false);

  // Only when all have written, so that it also shows whether one has spoilt another's bytes.
  const bool was_mapped = file.version.was_mapped || crew.has_met_mapping();
  if (status != 0 || !(context.verify || was_mapped)) return status;
  status = deal(crew, true);
  if (status != kMismatch) return status;
  Store::Version now;
  const bool stood_still = context.from.version(file.handles.source, "", false, now) == 0 &&
                           fingerprint(now) == fingerprint(file.version);
  return stood_still && !was_mapped ? kMismatch : kChanged;
}

Status Dealer::copy_in(const File& file) {
  const fs::Volume& volume = parts_.volume;
  const bool stays = size_of(file) < kMinPlacedBytes && volume.used_bytes() < volume.size_bytes() / 2;
  if (stays || size_of(file) == 0 || parts_.seats.all().size() < 2) return kDeclined;
  Ranges data;
  if (const Status status = find_all_data(parts_.host, file.handles.source, {0, size_of(file)}, data))
    return status;
  const std::optional<uint64_t> digest = digest_source(file.item.source_path());
  if (!digest || data.empty()) return kDeclined;
  const Shares shares = lay_out(data, find_takers(file, *digest, bytes_in(data)));
  if (shares.size() == 1 && shares.contains(parts_.seats.own())) return kDeclined;
  promise(shares, false);
  const Status status = with_crew(
      file, *digest, [&](Crew& crew, bool only_compares) { return crew.run(shares, only_compares); });
  promise(shares, true);
  return status;
}

// They follow from the file's name, so a transfer that resumes finds its bytes where it would put them.
std::vector<Taker> Dealer::find_takers(const File& file, uint64_t digest, uint64_t bytes) {
  std::vector<Seat> seats = parts_.seats.all();
  std::ranges::rotate(seats, seats.begin() + checksum(file.item.destination_path()) % seats.size());
  const size_t wanted = std::max<uint64_t>(bytes / kMinStripeBytes, 1);
  std::vector<Taker> takers;
  uint64_t room = 0;
  for (auto next = seats.begin(); next != seats.end() && (takers.size() < wanted || room < bytes);) {
    const auto count =
        std::min<ptrdiff_t>(seats.end() - next, std::max<ptrdiff_t>(wanted, next - seats.begin()));
    const std::vector<Seat> asked(next, next + count);
    next += count;
    std::map<Seat, std::optional<uint64_t>> rooms;
    for (const Seat seat : asked) rooms[seat] = std::nullopt;
    Seats::for_each(asked, [&](Seat seat) { rooms.at(seat) = probe(seat, file, digest); });
    for (const Seat seat : asked) {
      if (const std::optional<uint64_t> its = rooms.at(seat)) {
        takers.push_back({seat, file.handles.old_bytes > 0 ? bytes : *its});
        room += takers.back().room_bytes;
      }
    }
  }
  if (takers.empty()) takers.push_back({parts_.seats.own(), 0});
  return takers;
}

// The node's room, if it can take part.
std::optional<uint64_t> Dealer::probe(Seat seat, const File& file, uint64_t digest) {
  const std::pair key(seat, file.version.attributes.st_dev);
  std::unique_lock lock(mutex_);
  if (unfit_.contains(key)) return std::nullopt;
  lock.unlock();
  Offer offer;
  if (seat == parts_.seats.own()) {
    offer.set_sees_source(true);
    offer.set_room_bytes(room_in(parts_.volume));
  } else {
    Probe probe;
    probe.set_source(file.item.source_path());
    probe.set_digest(digest);
    CallOptions options = parts_.options(file.item.context().tally.cancelled);
    options.deadline = deadline_in(kPatienceWithStragglers);
    try {
      offer = parts_.seats.call<Offer>(seat, kProbeMethod, probe, options);
    } catch (const Failure&) {
      offer.Clear();
    }
  }
  lock.lock();
  if (offer.sees_source()) return offer.room_bytes() - std::min(promised_bytes_[seat], offer.room_bytes());
  unfit_.insert(key);
  return std::nullopt;
}

// Several files are on their way at once.
void Dealer::promise(const Shares& shares, bool is_over) {
  const std::lock_guard lock(mutex_);
  for (const auto& [seat, ranges] : shares)
    promised_bytes_[seat] += is_over ? -bytes_in(ranges) : bytes_in(ranges);
}

bool Dealer::is_dealt_out(Store::Handle source, const Store::Version& version) const {
  return static_cast<uint64_t>(version.attributes.st_size) >= kMinDealtOutBytes &&
         fs::is_known(fs::Handle(parts_.volume, node_of(parts_.volume, source)));
}

bool Dealer::is_afar(const Place& source, const Store::Version& version) const {
  const Opened file = inward_ ? Opened() : source.open_to_read();
  return file && is_dealt_out(*file, version);
}

Status Dealer::copy_out(const File& file) const {
  if (!is_dealt_out(file.handles.source, file.version)) return kDeclined;
  return with_crew(file, 0, [&](Crew& crew, bool only_compares) {
    Status status = 0;
    for (uint64_t offset = 0; status == 0 && offset < size_of(file);) {
      Shares shares;
      status = locate(file, offset, shares);
      if (status == 0) status = crew.run(std::move(shares), only_compares);
    }
    return status;
  });
}

// As many holdings as are dealt at once. Moves the offset past them.
Status Dealer::locate(const File& file, uint64_t& offset, Shares& shares) const {
  const fs::Node node = node_of(parts_.volume, file.handles.source);
  // What an old draft has in the file's holes is overwritten with their zeros.
  const auto pass_hole = [&](uint64_t end) {
    const Store::Range hole{std::exchange(offset, end), std::min(end, file.handles.old_bytes)};
    if (hole.start >= hole.end) return 0;
    return find_all_data(parts_.host, file.handles.draft, hole, shares[parts_.seats.own()]);
  };
  for (size_t count = 0; count < kHoldingsAtOnce && offset < size_of(file);) {
    if (file.item.context().tally.cancelled) return ECANCELED;
    Contents::Whereabouts found;
    if (const Status status = parts_.contents.locate(node, offset, parts_.deadline(), found)) return status;
    if (found.version != file.version.changes || found.size != size_of(file)) return kChanged;
    const uint64_t end = std::min(found.end, found.size);
    if (end <= offset) return EIO;
    for (const Contents::Holding& holding : found.holdings) {
      const Store::Range held{std::max(holding.first, offset), std::min(holding.end, end)};
      if (held.start >= held.end) continue;
      if (const Status status = pass_hole(held.start)) return status;
      Ranges& ranges = shares[holding.seat];
      if (ranges.empty() || ranges.back().end != held.start) ranges.push_back(held);
      offset = ranges.back().end = held.end;
    }
    if (const Status status = pass_hole(end)) return status;
    count += found.holdings.size();
  }
  return 0;
}

}  // namespace headpond::services::stripes
