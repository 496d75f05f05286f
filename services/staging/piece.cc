#include "services/staging/piece.h"

#include "services/staging/contents.h"

namespace headpond::services {
namespace {

Status read_source(const TransferContext& context, const FilePair& files, std::span<char> bytes,
                   uint64_t offset, uint64_t& sum) {
  const Status status = read_exactly(context.from, files.source, bytes, offset);
  if (status == 0) sum = checksum(bytes);
  return status == ENODATA ? kChanged : status;
}

Status check_draft(const TransferContext& context, const FilePair& files, std::span<char> room,
                   uint64_t offset, uint64_t sum) {
  const Status status = read_exactly(context.to, files.draft, room, offset);
  return status == ENODATA || (status == 0 && checksum(room) != sum) ? kMismatch : status;
}

}  // namespace

Status copy_piece(const TransferContext& context, const FilePair& files, std::span<char> buffer,
                  uint64_t offset, uint64_t& sum) {
  const std::span<char> bytes = buffer.first(buffer.size() / 2);
  if (const Status status = read_source(context, files, bytes, offset, sum)) return status;
  if (offset < files.old_bytes && check_draft(context, files, buffer.last(bytes.size()), offset, sum) == 0)
    return 0;

  context.throttle.wait(bytes.size(), context.tally.cancelled);
  if (context.tally.cancelled) return ECANCELED;
  if (const Status status = write_exactly(context.to, files.draft, bytes, offset)) return status;
  context.tally.bytes += bytes.size();
  return check_draft(context, files, bytes, offset, sum);
}

Status compare_piece(const TransferContext& context, const FilePair& files, std::span<char> buffer,
                     uint64_t offset) {
  const std::span<char> bytes = buffer.first(buffer.size() / 2);
  uint64_t sum = 0;
  const Status status = read_source(context, files, bytes, offset, sum);
  return status != 0 ? status : check_draft(context, files, bytes, offset, sum);
}

}  // namespace headpond::services
