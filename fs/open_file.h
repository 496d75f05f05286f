// Descriptions as fs/ itself sees them: their records, and the references to them.
#pragma once

#include <fcntl.h>

#include "fs/inode.h"

namespace headpond::fs {

// A Description is its record's count of lives above the record's Line.
constexpr Line line_of(Description description) { return Line(static_cast<uint32_t>(raw(description))); }

inline OpenFile& record_of(const Volume& volume, Description description) {
  return volume.at<OpenFile>(line_of(description));
}

// A description that the caller has a reference to, and its inode.
struct Opened {
  Opened(const Volume& volume, Description description)
      : record(record_of(volume, description)), file(volume, record.node.get()), flags(record.flags.get()) {}

  bool path_only() const { return (flags & O_PATH) != 0; }
  bool readable() const {
    return !path_only() && ((flags & O_ACCMODE) == O_RDONLY || (flags & O_ACCMODE) == O_RDWR);
  }
  bool writable() const { return (flags & O_ACCMODE) == O_WRONLY || (flags & O_ACCMODE) == O_RDWR; }

  OpenFile& record;
  Handle file;
  uint32_t flags;
};

// Requires the inode's lock. `entry` is the name that it is opened by, if any.
Result<Description> stage_description(Transaction& transaction, const Credentials& who, Holder holder,
                                      const Handle& file, Offset entry, int flags);

// Calls `visit` on each Reference that counts, until it returns true. Returns that one, or null.
template <typename Visit>
Reference* find_reference(const Volume& volume, OpenFile& record, Visit visit) {
  for (Reference* reference = &record.first;; reference = &volume.at<Reference>(reference->next.get())) {
    if (reference->count.get() != 0 && visit(*reference)) return reference;
    if (reference->next.get() == Line::kNone) return nullptr;
  }
}

// No list ties a holder to its descriptions, which would cost every open a lock. They are found by their
// slabs.
template <typename Visit>
void for_each_description(const Volume& volume, Visit visit) {
  const uint32_t count = volume.layout().segment_count;
  for (uint32_t index = count; index < 2 * count; ++index) {
    const Segment& segment = volume.segment(index);
    const uint32_t end = segment.frontier.get() * kBlocksPerChunk;
    for (uint32_t block = segment.first_chunk * kBlocksPerChunk; block < end; ++block) {
      if (volume.block_class(block).get() != Class::kDescription) continue;
      for (uint64_t line = 0; line < kBlockBytes / sizeof(OpenFile); ++line) {
        visit(volume.at<OpenFile>(Offset{block * kBlockBytes}, line));
      }
    }
  }
}

// Drops the references, pins and record locks that holders for whom `ended` is true have through a record.
void drop_ended_references(Session& session, OpenFile& record, Callback<bool(Holder)> ended);

// Requires the inode's lock. Removes the file locks for which `matches` is true.
void remove_file_locks(Session& session, const Handle& file, Callback<bool(const LockRecord&)> matches);

// Frees what a pin kept past the end of a file, if no pin is left. Requires that no lock of the file is held.
void trim_overhang(Session& session, const Handle& file);

// Requires the inode's lock. Records that a range may have been stored to, and flushes it.
void flush_mapped(Session& session, const Handle& file, uint64_t offset, uint64_t length);

// The work of truncate, once its arguments and rights are checked.
Status resize(Session& session, const Handle& file, uint64_t size, bool privileged);

}  // namespace headpond::fs
