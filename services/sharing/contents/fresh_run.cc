#include "services/sharing/contents/fresh_run.h"

#include "fs/extents.h"
#include "fs/range_lock.h"

namespace headpond::services::contents {

using fs::Extent;
using fs::kChunkBytes;

FreshRun::FreshRun(fs::Volume& volume) : session_(volume) {
  if (session_.error() != 0) return;
  session_.sees_own_copy() = true;
  const fs::ChangeScope change(session_);
  run_ = transaction_.emplace(session_).allocate(fs::run_class(fs::kMaxRunLevel));
  if (run_ != fs::Offset::kNone) bytes_ = volume.data(run_);
}

FreshRun::~FreshRun() {
  if (!transaction_) return;
  const fs::ChangeScope change(session_);
  transaction_.reset();
}

bool FreshRun::give_to(OwnCopy& copy, uint64_t offset) {
  if (!transaction_ || !copy.reserve_chunk(offset)) return false;
  const fs::Handle& file = copy.file();
  const Status refusal = fs::with_drained(session_, file, [&] {
    const fs::Span old = fs::find_span(session_.volume(), *file.inode, offset);
    const bool has_bytes = old.extent.kind() == Extent::kLocal;
    if ((!has_bytes && old.extent.kind() != Extent::kUnwritten) || old.extent.level() != fs::kMaxRunLevel ||
        copy.is_pinned() || fs::admit_cached(session_, file, offset, offset + kChunkBytes) != 0) {
      return EAGAIN;
    }
    if (has_bytes) fs::begin_change(file.shadow->lock);
    session_.volume().media().flush(bytes_, kChunkBytes);
    transaction_->set(*old.link, Extent(Extent::kLocal, fs::kMaxRunLevel, run_));
    transaction_->retire(old.extent);
    transaction_->commit();
    return 0;
  });
  return refusal == 0;
}

}  // namespace headpond::services::contents
