// Moves published bytes from the nodes that hold them to one that reads them.
#pragma once

#include "services/sharing/contents/files.h"
#include "services/sharing/contents/messages.h"

namespace headpond::services::contents {

// At a holder.
wire::Bytes serve_bytes(Context& context, Files& files, const wire::Read& request, Incoming& incoming);

// How far something got, and why no further.
struct Progress {
  uint64_t end;
  Status error = 0;

  void stop_at(uint64_t offset, Status why) {
    if (offset < end) *this = {offset, why};
  }
};

// Asks all the holders at once. `bytes` stands for `range`, which has all that is wanted. ESTALE if the map
// of `version` no longer serves.
Progress pull_bytes(Context& context, Files& files, File& file, uint64_t version,
                    const std::map<Seat, Ranges>& wanted, ByteRange range, char* bytes, Deadline deadline);

// This thread's, of kMaxReadBytes. It must not serve and pull at once.
char* transfer_buffer();

}  // namespace headpond::services::contents
