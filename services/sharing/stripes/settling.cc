#include "services/sharing/stripes/settling.h"

#include <fmt/core.h>

#include "fs/holder.h"
#include "fs/open_file.h"
#include "services/base/failure.h"
#include "services/base/volume_access.h"
#include "services/sharing/sharing.h"

namespace headpond::services::stripes {
namespace {

constexpr size_t kMaxWriters = 65'536;  // They fit a message.

std::set<uint64_t> list_written(const Parts& parts) {
  std::set<uint64_t> numbers;
  fs::for_each_description(parts.volume, [&](const fs::OpenFile& record) {
    const fs::Description description = record.self.get();
    const fs::Node node = record.node.get();
    if (description == fs::Description::kNone || node == fs::Node::kNone) return;
    const fs::Handle file(parts.volume, node);
    if (!fs::is_shared(file) || !fs::Opened(parts.volume, description).writable()) return;
    numbers.insert(fs::is_known(file)
                       ? parts.sharing.leases().id_of(node).number
                       : uint64_t{fs::raw(parts.seats.own())} << GlobalId::kSeatShift | fs::raw(file.id()));
  });
  if (numbers.size() > kMaxWriters) throw Failure("too many of its shared files are open for writing");
  return numbers;
}

}  // namespace

Settling::Settling(const Parts& parts)
    : parts_(parts),
      service_(parts.seats.serve<Settle>(
          kSettleMethod, [this](const Settle& request, Seat, Incoming&) { return answer(request); })) {}

Settled Settling::answer(const Settle& request) {
  fs::reap_holders(session_of(parts_.volume));
  // Before the publication, which then covers whatever is not among them.
  const std::set<uint64_t> written = request.wants_writers() ? list_written(parts_) : std::set<uint64_t>();
  const uint64_t arrivals = parts_.arrivals;
  const bool had_ended = parts_.seats.progress() == Progress::kEnded;
  const uint64_t changes = parts_.changes();
  if (const Status status = parts_.contents.publish_all(parts_.deadline()))
    throw Failure("what it has written cannot be published: " + error_text(status));
  if (request.ticket() != 0) {
    const std::lock_guard lock(mutex_);
    visits_.try_emplace(request.ticket(), Visit{changes, arrivals, had_ended});
  }
  Settled reply;
  reply.mutable_written()->Assign(written.begin(), written.end());
  return reply;
}

void Settling::settle(uint64_t ticket, bool wants_writers, const std::atomic<bool>& cancelled) {
  Settle request;
  request.set_ticket(ticket);
  request.set_wants_writers(wants_writers);
  std::mutex mutex;
  std::set<uint64_t> written;
  std::atomic<bool> has_failed = false;
  Seats::for_each(parts_.seats.living(), [&](Seat seat) {
    try {
      if (has_failed) return;
      const auto reply = parts_.seats.call<Settled>(seat, kSettleMethod, request, parts_.options(cancelled));
      const std::lock_guard lock(mutex);
      written.insert(reply.written().begin(), reply.written().end());
    } catch (const CallFailure& failure) {
      has_failed = true;
      throw Failure("part of it may be on " + parts_.describe(seat, failure));
    }
  });
  const std::lock_guard lock(mutex_);
  if (wants_writers) written_ = std::move(written);
}

bool Settling::is_written(uint64_t number) const {
  const std::lock_guard lock(mutex_);
  return written_.contains(number);
}

std::optional<Settling::Visit> Settling::take_visit(uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  const auto taken = visits_.extract(ticket);
  return taken ? std::optional(taken.mapped()) : std::nullopt;
}

}  // namespace headpond::services::stripes
