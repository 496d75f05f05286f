#include "services/sharing/contents/transfers.h"

#include "services/daemon/log.h"
#include "services/net/spans.h"

namespace headpond::services::contents {
namespace {

uint64_t bytes_in(const Ranges& ranges) {
  uint64_t total = 0;
  for (const ByteRange& range : ranges) total += range.bytes();
  return total;
}

Status gather(OwnCopy& copy, const Ranges& ranges, char* to) {
  for (const ByteRange& range : ranges) {
    uint64_t done = 0;
    if (const Status error = copy.read({to, range.bytes()}, range.first, done)) return error;
    if (done != range.bytes()) return ESTALE;
    to += done;
  }
  return 0;
}

Status send(OwnCopy& copy, const Ranges& ranges, Incoming& incoming, wire::Bytes& reply) {
  const uint64_t total = bytes_in(ranges);
  if (total <= kMaxReplyBytes) {
    reply.mutable_bytes()->resize(total);
    return gather(copy, ranges, reply.mutable_bytes()->data());
  }
  const auto push = [&](const ReadSpans& spans) { incoming.push(0, spans); };
  if (ranges.size() <= kMaxScatteredSpans && copy.show(ranges, push)) return 0;
  const Status error = gather(copy, ranges, transfer_buffer());
  if (error == 0) push({{transfer_buffer(), total}});
  return error;
}

Status pull(Context& context, Seat holder, wire::Read request, const Ranges& ranges, const WriteSpans& places,
            CallOptions options) {
  write(ranges, *request.mutable_ranges());
  const uint64_t total = bytes_in(ranges);
  std::string packed;
  if (total > kMaxReplyBytes) {
    if (places.size() > kMaxScatteredSpans) packed.resize(total);
    options.writable = packed.empty() ? places : WriteSpans{packed};
  }
  const auto reply = context.seats.call<wire::Bytes>(holder, kRead, request, options);
  if (reply.error() != 0) return reply.error() == ESTALE ? ESTALE : EIO;
  if (options.writable.empty() && reply.bytes().size() != total) refuse_message();
  copy_spans({options.writable.empty() ? reply.bytes() : packed}, places);
  context.fetched_bytes += total;
  return 0;
}

}  // namespace

char* transfer_buffer() {
  thread_local const auto buffer = std::make_unique_for_overwrite<char[]>(kMaxReadBytes);
  return buffer.get();
}

wire::Bytes serve_bytes(Context& context, Files& files, const wire::Read& request, Incoming& incoming) {
  const Ranges ranges = read(request.ranges());
  if (ranges.empty() || bytes_in(ranges) > kMaxReadBytes) refuse_message();
  wire::Bytes reply;
  const FileInUse file = files.use(read(request.file()));
  if (!file) {
    reply.set_error(ENOENT);
    return reply;
  }
  OwnCopy copy(context.volume, file->node);
  reply.set_error(request.version() < copy.state().dropped_at.get() ? ESTALE
                                                                    : send(copy, ranges, incoming, reply));
  if (request.version() < copy.state().dropped_at.get()) reply.set_error(ESTALE);
  if (reply.error() == 0) context.served_bytes += bytes_in(ranges);
  return reply;
}

Progress pull_bytes(Context& context, Files& files, File& file, uint64_t version,
                    const std::map<Seat, Ranges>& wanted, ByteRange range, char* bytes, Deadline deadline) {
  wire::Read request;
  write(file.id, *request.mutable_file());
  request.set_version(version);
  std::vector<Seat> holders;
  holders.reserve(wanted.size());
  for (const auto& [seat, ranges] : wanted) holders.push_back(seat);

  std::mutex mutex;
  Progress progress{range.end};
  Seats::for_each(holders, [&](Seat holder) {
    const Ranges& ranges = wanted.at(holder);
    WriteSpans places;
    for (const ByteRange& part : ranges)
      places.emplace_back(bytes + (part.first - range.first), part.bytes());
    Status error = EIO;
    try {
      error = pull(context, holder, request, ranges, places, files.options(file, deadline));
    } catch (const SeatLost&) {  // NOLINT(bugprone-empty-catch): the log has told of the loss.
    } catch (const CallFailure& failure) {
      if (!file.has_ended && !context.is_stopping())
        write_log(std::string("cannot read a shared file's bytes: ") + failure.what());
    }
    const std::lock_guard lock(mutex);
    if (error != 0) progress.stop_at(ranges.front().first, error);
  });
  return progress;
}

}  // namespace headpond::services::contents
