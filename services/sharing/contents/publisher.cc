#include "services/sharing/contents/publisher.h"

#include <utility>

#include "fs/finally.h"
#include "services/daemon/log.h"

namespace headpond::services::contents {
namespace {

using namespace std::chrono_literals;
using fs::CopyState;

// How long a recall lets the call that wanted the token use it, so that nodes cannot starve each other.
constexpr auto kMaxTurn = 100ms;

bool is_past(Deadline deadline) { return std::chrono::steady_clock::now() >= deadline; }

// What a program hears of the home's refusal.
Status for_program(Status refusal) { return refusal == ENOSPC ? ENOSPC : EIO; }

}  // namespace

template <typename Reply, typename Request>
Reply Publisher::ask_home(File& file, Method method, Request& request, Deadline deadline) {
  write(file.id, *request.mutable_file());
  for (auto pause = 1ms;; pause = std::min(2 * pause, 32ms)) {
    auto reply = context_.seats.call<Reply>(file.id.home(), method, request, files_.options(file, deadline));
    if (reply.error() != EAGAIN || is_past(deadline - pause) || context_.is_stopping()) return reply;
    std::this_thread::sleep_for(pause);
  }
}

Status Publisher::send_all(File& file, OwnCopy& copy, Deadline deadline) {
  for (OwnCopy::Batch batch; !(batch = copy.sending(kMaxRanges)).ranges.empty();) {
    wire::Change change;
    change.set_sequence(context_.next_number());
    write(batch.ranges, *change.mutable_ranges());
    change.set_written_ns(batch.written);
    change.set_drops_set_id(batch.drops_set_id);
    if (!copy.is_home()) context_.log.sync();  // A stand-in has the bytes before the map names this seat.
    const auto changed = ask_home<wire::Changed>(file, kChange, change, deadline);
    if (changed.error() != 0) return for_program(changed.error());
    ++context_.publications;

    const std::lock_guard lock(file.mutex);
    for (const ByteRange& range : batch.ranges) {
      file.cached.erase(range);
      if (!file.claimed.empty()) file.overtaken.assign(range, changed.stamp());
    }
    const Standing standing = read(changed.standing());
    file.pages.around_cut(copy, std::min(standing.size, copy.state().published_size.get()),
                          [&] { copy.settle(batch, standing, changed.stamp(), changed.previous()); });
  }
  return 0;
}

Status Publisher::publish(File& file, ByteRange mapped, Deadline deadline) {
  OwnCopy copy(context_.volume, file.node);
  if (copy.state().has(CopyState::kWatchesPages)) {
    const std::lock_guard lock(file.mutex);
    const bool is_unmapped = !copy.is_pinned();
    file.pages.collect(copy, is_unmapped ? kWholeFile : mapped);
    if (is_unmapped) {
      file.pages.forget();
      copy.mark(0, CopyState::kWatchesPages);
    }
  }
  const std::unique_lock lock(file.publishing, deadline);
  if (!lock) return EIO;
  if (const Status error = send_all(file, copy, deadline)) return error;  // What an earlier try has left.
  copy.start_sending();
  return send_all(file, copy, deadline);
}

void Publisher::keep_publishing(File& file) {
  const auto is_over = [&] { return file.has_ended || context_.is_stopping(); };
  for (bool pauses = false, has_complained = false;;) {
    for (const Deadline until = deadline_in(1s); pauses && !is_over() && !is_past(until);)
      std::this_thread::sleep_for(10ms);
    if (is_over() || context_.seats.is_lost(file.id.home())) return;
    unsigned notices = file.notices;
    try {
      pauses = publish(file, kWholeFile, context_.patience()) != 0;
    } catch (const std::exception& error) {
      if (!std::exchange(has_complained, true) && !is_over())
        write_log(std::string("what was written to a shared file is not visible yet: ") + error.what());
      pauses = true;
    }
    if (!pauses && file.notices.compare_exchange_strong(notices, 0)) return;
  }
}

void Publisher::publish_later(const FileInUse& file) {
  if (file->notices++ != 0) return;
  const bool was_added = workers_.add([this, node = file->node] {
    if (const FileInUse again = files_.use(node)) keep_publishing(*again);
  });
  if (!was_added) file->notices = 0;
}

Status Publisher::reshape(File& file, wire::Change change, Deadline deadline) {
  if (const Status error = publish(file, kWholeFile, deadline)) return error;
  OwnCopy copy(context_.volume, file.node);
  const std::unique_lock lock(file.reshaping, deadline);
  if (!lock) return EIO;
  change.set_sequence(context_.next_number());
  if (!copy.is_home()) context_.log.sync();
  const auto changed = ask_home<wire::Changed>(file, kChange, change, deadline);
  if (changed.error() != 0) return for_program(changed.error());
  files_.adopt(file.node, read(changed.standing()));
  return 0;
}

Status Publisher::get_token(File& file, AskingCall call, Deadline deadline) {
  File::Appending& appending = file.appending;
  OwnCopy copy(context_.volume, file.node);
  const std::unique_lock only(appending.asking, deadline);
  if (!only) return EIO;
  const auto set_asking = [&](bool is_asking) {
    const std::lock_guard lock(appending.mutex);
    appending.is_asking = is_asking;
    appending.answered.notify_all();
  };
  if (copy.state().has(CopyState::kMayAppend)) return 0;
  set_asking(true);
  const fs::Finally at_end{[&] { set_asking(false); }};
  wire::Token request;
  const auto token = ask_home<wire::Token>(file, kAppend, request, deadline);
  if (token.error() != 0) return for_program(token.error());

  const std::lock_guard lock(appending.mutex);
  appending.granted = token.number();
  appending.call = call;
  if (token.number() > appending.recalled) copy.mark(CopyState::kMayAppend);
  return 0;
}

wire::Token Publisher::give_token_up(const wire::Token& recall, Deadline deadline) {
  wire::Token reply;
  const FileInUse file = files_.use(read(recall.file()));
  if (!file) return reply;
  File::Appending& appending = file->appending;
  {
    const Deadline turn_ends = deadline_in(kMaxTurn);
    std::unique_lock lock(appending.mutex);
    appending.answered.wait_until(
        lock, turn_ends, [&] { return !appending.is_asking || appending.granted >= recall.number(); });
    while (appending.granted > appending.recalled && !appending.call.is_over() && !is_past(turn_ends))
      appending.answered.wait_for(lock, 50us);
    appending.recalled = std::max(appending.recalled, recall.number());
    OwnCopy(context_.volume, file->node).stop_appending();
  }
  reply.set_error(publish(*file, {0, 0}, deadline));
  return reply;
}

}  // namespace headpond::services::contents
