// What a copier needs in order to know that a file stood still while it was read.
#pragma once

#include "fs/types.h"

namespace headpond::fs {

struct FileVersion {
  uint64_t changes;  // Differs once the contents, the attributes or the names have, except through a mapping.
  bool was_mapped;   // So its bytes may have changed unseen, or may yet.
};

// Waits for the writes that are under way. What is read between two calls that give the same `changes` is
// therefore the file as it was at one moment.
Result<FileVersion> version_of(Session& session, Node file);

// Whether a description can write to the file. A mapping keeps its description, and so does a process that
// has ended, until it is reaped. Slow if the file is open at all.
Result<bool> has_writer(Session& session, Node file);

}  // namespace headpond::fs
