// The daemon's steps on this node's copy of a known file. See fs/shared_contents.h.
#pragma once

#include "fs/shared_contents.h"
#include "services/sharing/contents/context.h"

namespace headpond::services::contents {

// For one thread, while something keeps the inode alive. Unpublished bytes are never overwritten or freed.
// What gives no Status throws if it fails.
class OwnCopy {
 public:
  OwnCopy(fs::Volume& volume, Node node);

  const fs::Handle& file() const { return file_; }
  const fs::CopyState& state() const { return state_; }
  uint64_t version() const { return state_.version.get(); }
  uint64_t size() const { return file_.inode->size.get(); }
  std::optional<uint64_t> size_at(uint64_t version);  // Nothing unless that is the copy's.
  bool is_home() const { return file_.inode->global_number.get() == fs::Inode::kMadeHere; }
  bool is_pinned() const { return file_.shadow->pins.get() != 0; }
  void mark(uint32_t set, uint32_t clear = 0);

  // Versions.

  // At the home: the first one is the file as it is. Gives its data, and its size in `standing`.
  Ranges begin(Standing& standing);
  // Ignores an older one. What is valid stays so if the copy has version `continues`.
  void adopt(const Standing& standing, uint64_t continues = 0);
  void note_lease();  // After its standing is adopted.
  // At the home. `written` is 0 if the time of modification stays.
  void note_change(fs::Time written, bool drops_set_id);
  void end();

  // Publishing.

  struct Batch {
    Ranges ranges;
    fs::Time written = 0;
    bool drops_set_id = false;
  };
  void add_dirty(const Ranges& ranges);
  void start_sending();  // Unless something is being sent already.
  Batch sending(size_t max_ranges);
  // The batch has become version `stamp`, which followed `previous`.
  void settle(const Batch& batch, const Standing& standing, uint64_t stamp, uint64_t previous);
  void stop_appending();  // Waits for the appends that are under way.
  Ranges without_unpublished(const Ranges& ranges);
  ByteRange next_unpublished(uint64_t offset);

  // Bytes.

  Status read(std::span<char> bytes, uint64_t offset, uint64_t& done);
  // Shows `take` the ranges where they lie. False if they cannot be shown, or if some moved meanwhile.
  bool show(const Ranges& ranges, const std::function<void(const ReadSpans&)>& take);
  Ranges data();  // Past the size too.
  // Moves `range.first` as far as it gets. ESTALE if the file has become shorter.
  Status cache(ByteRange& range, const char* bytes);
  bool reserve_chunk(uint64_t offset);  // Gives it an extent, as far as it has none.
  // These ignore a `version` that is not the copy's, unless it is 0.
  void clear(const Ranges& ranges, uint64_t version);
  Status validate(const Ranges& ranges, uint64_t version);
  // Frees the whole blocks in the ranges, unless the file is pinned, and gives how much that was. They are
  // erased from `cached` first, since it may fail half way.
  uint64_t drop(const Ranges& ranges, uint64_t version, RangeMap<uint64_t>& cached);
  uint64_t valid_until(uint64_t offset);

 private:
  fs::RangeList valid() { return {session_, state_.valid, &state_.unlinks}; }
  fs::RangeList dirty() { return {session_, state_.dirty}; }
  fs::RangeList unsettled() { return {session_, state_.sending}; }
  bool is_at(uint64_t wanted) const { return wanted == 0 || wanted == version(); }
  void locked(fs::Callback<Status()> work);
  void drained(fs::Callback<Status()> work);

  // These require the lock, and the first two that the file is drained.
  Status take_standing(const Standing& standing, uint64_t continues);
  Status fit_size();
  ByteRange find_unpublished(uint64_t offset);
  Ranges published_parts(const Ranges& ranges);
  void find_data(ByteRange range, Ranges& found);

  fs::Volume& volume_;
  fs::Session& session_;
  const fs::Handle file_;
  fs::CopyState& state_;
  const fs::OwnCopyScope scope_;
};

}  // namespace headpond::services::contents
