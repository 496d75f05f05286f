#include "services/sharing/contents/home.h"

#include "fs/os.h"

namespace headpond::services::contents {
namespace {

constexpr size_t kMaxDescribedPieces = 8;
constexpr size_t kMaxLocatedPieces = 8192;
// Each has a handler's thread, and the node that they wait for needs one too. Others come back later.
constexpr unsigned kMaxWaiting = 24;
// A node that does not hear of a cut frees the bytes when it is short of room.
constexpr std::chrono::seconds kMaxTellingTime{1};
constexpr std::chrono::milliseconds kFirstOwnWait{500};

}  // namespace

Home::Home(Context& context, Files& files) : context_(context), files_(files) {
  for (const Key kind : {Key::kHome, Key::kEdit, Key::kSequence}) {
    context.restore(kind, kind == Key::kHome ? 3 : 2,
                    [&](Node /*node*/, GlobalId id, uint64_t detail, const Numbers& numbers) {
                      entry(id)->map.restore(kind, detail, numbers);
                    });
  }
  for (const auto& [id, homed] : homed_) files.adopt(context.leases.find(id), homed->map.standing());
}

std::shared_ptr<Home::Homed> Home::entry(GlobalId id) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Homed>& homed = homed_[id];
  if (!homed) homed = std::make_shared<Homed>(context_, id);
  return homed;
}

// A call may find the file kKnown, and ask about it, before the first loan has been made.
std::shared_ptr<Home::Homed> Home::find(GlobalId id) {
  const Node node = context_.leases.find(id);
  if (!is_known_file(context_.volume, node)) return nullptr;
  OwnCopy copy(context_.volume, node);
  if (!copy.is_home()) return nullptr;
  std::shared_ptr<Homed> homed = entry(id);
  const std::lock_guard lock(homed->mutex);
  if (homed->map.standing().version != 0) return homed;

  Standing standing{.version = context_.next_number()};
  const Ranges data = copy.begin(standing);
  if (const bool is_mapped = copy.is_pinned() && fs::has_any(copy.file(), fs::Shadow::kMapped);
      const FileInUse file = is_mapped ? files_.use(node) : nullptr) {
    const std::lock_guard watching(file->mutex);
    for (const ByteRange& range : copy.data()) file->pages.watch(copy, range);
  }
  homed->map.begin(standing, data);
  return homed;
}

std::string Home::describe(GlobalId id) {
  const std::shared_ptr<Homed> homed = find(id);
  if (!homed) return "";
  const std::lock_guard lock(homed->mutex);
  return homed->map.show(kWholeFile, kMaxDescribedPieces).SerializeAsString();
}

void Home::end(GlobalId id) {
  std::shared_ptr<Homed> homed;
  if (const std::lock_guard lock(mutex_); const auto found = homed_.extract(id)) homed = found.mapped();
  if (!homed) return;
  const std::lock_guard lock(homed->mutex);
  homed->map.end();
}

wire::Map Home::locate(const wire::Part& part) {
  if (part.first() >= std::min(part.end(), fs::kMaxFileBytes)) refuse_message();
  const std::shared_ptr<Homed> homed = find(read(part.file()));
  if (!homed) {
    wire::Map gone;
    gone.set_error(ENOENT);
    return gone;
  }
  const std::lock_guard lock(homed->mutex);
  return homed->map.show({part.first(), part.end()}, kMaxLocatedPieces);
}

// The node that had the right has published its records on return, and `lock` keeps the right where it is.
Status Home::pass_token(Homed& homed, GlobalId id, Seat to, std::unique_lock<std::timed_mutex>& lock,
                        Deadline deadline) {
  lock = std::unique_lock(homed.appending, std::try_to_lock);
  if (!lock) {
    if (++waiting_ <= kMaxWaiting) std::ignore = lock.try_lock_until(deadline);
    --waiting_;
    if (!lock) return EAGAIN;
  }
  const Seat from = homed.map.appender();
  if (from == Seat::kNone && to == Seat::kNone) return 0;
  if (from != Seat::kNone && from != to) {
    wire::Token recall;
    write(id, *recall.mutable_file());
    recall.set_number(homed.map.token());
    try {
      const CallOptions options{.deadline = deadline, .abandon = [&] { return context_.is_stopping(); }};
      if (const Status error = context_.seats.call<wire::Token>(from, kRecall, recall, options).error())
        return error == ENOSPC ? ENOSPC : EIO;
    } catch (const SeatLost&) {  // NOLINT(bugprone-empty-catch): its records are lost with it.
    }
  }
  const std::lock_guard changing(homed.mutex);
  homed.map.set_appender(to);
  return 0;
}

wire::Token Home::grant(const wire::Token& request, Seat caller, Deadline deadline) {
  const GlobalId id = read(request.file());
  const std::shared_ptr<Homed> homed = find(id);
  std::unique_lock<std::timed_mutex> lock;
  wire::Token token;
  token.set_error(homed ? pass_token(*homed, id, caller, lock, deadline) : ENOENT);
  if (token.error() != 0) return token;
  token.set_number(homed->map.token());
  context_.log.sync();
  return token;
}

// While nobody has a lease on the attributes.
FileMap::Outcome Home::apply(Homed& homed, Node node, const wire::Change& change, Seat caller) {
  OwnCopy copy(context_.volume, node);
  const std::lock_guard lock(homed.mutex);
  FileMap::Outcome outcome = homed.map.apply(change, caller);
  const bool publishes = change.kind() == wire::Change::PUBLISH;
  const bool is_own = publishes && caller == read(change.file()).home();
  files_.adopt(node, homed.map.standing(), is_own ? outcome.previous : 0);

  fs::Time written = publishes ? change.written_ns() : fs::os::now();
  // Of several writers the last to write gives the time, whichever is the last to publish.
  if (written != 0 && copy.file().inode->modified.get() == homed.written)
    written = std::max(written, homed.written);
  if (written != 0) homed.written = written;
  copy.note_change(written, change.drops_set_id());
  return outcome;
}

void Home::tell_losers(const FileMap::Outcome& outcome, const wire::Changed& changed, GlobalId id,
                       Deadline deadline) {
  wire::Part cut;
  write(id, *cut.mutable_file());
  cut.set_first(outcome.cut.first);
  cut.set_end(outcome.cut.end);
  *cut.mutable_standing() = changed.standing();
  const auto now = std::chrono::steady_clock::now();
  const CallOptions options{.deadline = std::min(now + kMaxTellingTime, now + (deadline - now) / 2)};
  try {
    Seats::for_each(outcome.losers,
                    [&](Seat seat) { context_.seats.call<wire::Part>(seat, kCut, cut, options); });
  } catch (const CallFailure&) {  // NOLINT(bugprone-empty-catch): see kMaxTellingTime.
  }
}

wire::Changed Home::change(const wire::Change& change, Seat caller, Deadline deadline) {
  if (!wire::Change::Kind_IsValid(change.kind()) ||
      std::max(change.first(), change.end()) > fs::kMaxFileBytes)
    refuse_message();
  const GlobalId id = read(change.file());
  const std::shared_ptr<Homed> homed = find(id);
  wire::Changed changed;
  changed.set_error(homed ? 0 : ENOENT);
  // Records that were appended before a truncation must not come after it, behind a gap.
  std::unique_lock<std::timed_mutex> no_appends;
  if (homed && change.kind() == wire::Change::RESIZE)
    changed.set_error(pass_token(*homed, id, Seat::kNone, no_appends, deadline));
  if (changed.error() != 0) return changed;

  FileMap::Outcome outcome;
  const auto make = [&](Node node, const std::vector<Seat>& /*users*/) {
    // The home's own bytes may be overwritten now, so a search for room has to come by.
    const FileInUse listed = files_.use(node);
    outcome = apply(*homed, node, change, caller);
    const std::lock_guard lock(homed->mutex);
    write(homed->map.standing(), *changed.mutable_standing());
  };
  // The file's end has the turn while it waits for this node's own calls, which cannot be abandoned.
  const bool is_own = caller == id.home();
  for (std::chrono::milliseconds limit = kFirstOwnWait;; limit *= 2) {
    const Deadline until = is_own ? std::min(deadline, deadline_in(limit)) : deadline;
    changed.set_error(context_.leases.change_at_home(id, until, make));
    if (changed.error() != EAGAIN || until == deadline || deadline_in({}) < until) break;
    if (is_known_file(context_.volume, context_.leases.find(id))) continue;
    changed.set_error(ENOENT);
    break;
  }
  if (changed.error() != 0) return changed;
  changed.set_stamp(outcome.stamp);
  changed.set_previous(outcome.previous);
  context_.log.sync();
  if (no_appends) no_appends.unlock();
  if (!outcome.losers.empty()) tell_losers(outcome, changed, id, deadline);
  return changed;
}

}  // namespace headpond::services::contents
