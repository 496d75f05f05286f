#include "fs/version.h"

#include "fs/open_file.h"
#include "fs/range_lock.h"
#include "fs/sharing.h"

namespace headpond::fs {

Result<FileVersion> version_of(Session& session, Node node) {
  const Handle file(session.volume(), node);
  FileVersion version{};
  const Status error = with_drained(session, file, [&] {
    if (const Status wanted = need_attributes(session, file)) return wanted;
    version = {file.inode->changes.get(), (file.shadow->flags.get() & Shadow::kMapped) != 0};
    return 0;
  });
  if (error != 0) return Error{error};
  return version;
}

// Searching here spares every open and close a count of writers.
Result<bool> has_writer(Session& session, Node node) {
  bool found = false;
  const Status error = with_inode(session, node, [&](const Handle& file) {
    if (file.shadow->opens.get() == 0) return 0;
    for_each_description(session.volume(), [&](const OpenFile& record) {
      const Description description = record.self.get();
      if (description == Description::kNone || record.node.get() != node) return;
      // The inode's lock keeps its own records still. Another may have changed hands between our two loads.
      found = found || (record.self.get() == description && Opened(session.volume(), description).writable());
    });
    return 0;
  });
  if (error != 0) return Error{error};
  return found;
}

}  // namespace headpond::fs
