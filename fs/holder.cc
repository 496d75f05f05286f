#include "fs/holder.h"

#include <optional>

#include "fs/open_file.h"
#include "fs/os.h"

namespace headpond::fs {
namespace {

// A holder's word is 0, or its serial number: the byte of the state file that its token has locked.
constexpr uint64_t kEnded = uint64_t{1} << 63;
constexpr uint64_t kBeingReaped = uint64_t{1} << 62;

Shared<uint64_t>& word_of(const Volume& volume, Holder holder) {
  return volume.at<Shared<uint64_t>>(volume.layout().holders, raw(holder));
}

std::span<Shared<uint64_t>> words(const Volume& volume) {
  return {&word_of(volume, Holder{1}), volume.header().holders_used.get()};
}

class Probe {
 public:
  explicit Probe(const Volume& volume) : volume_(volume) {}

  // Marks the holder if it has ended, and returns whether it is marked.
  bool mark_if_ended(Shared<uint64_t>& word) {
    const uint64_t serial = word.get();
    if (serial == 0 || (serial & kEnded) != 0) return serial != 0;
    struct flock lock = {
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(serial), .l_len = 1};
    if (os::call(SYS_fcntl, descriptor(), F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK) return false;
    word.replace(serial, serial | kEnded);
    return true;
  }

 private:
  int descriptor() {
    if (volume_.probe_descriptor() >= 0) return volume_.probe_descriptor();
    if (!file_) file_.emplace(volume_.state_path(), O_RDONLY);
    return file_->descriptor();
  }

  const Volume& volume_;
  std::optional<os::File> file_;
};

Holder claim_word(const Volume& volume, uint64_t serial) {
  for (uint32_t index = 1; index <= kMaxHolders; ++index) {
    Shared<uint64_t>& word = word_of(volume, Holder{index});
    if (word.get() != 0) continue;
    volume.header().holders_used.raise_to(index);
    if (word.replace(0, serial)) return Holder{index};
  }
  return Holder::kNone;
}

}  // namespace

Result<Holder> create_holder(Session& session, int token) {
  const Volume& volume = session.volume();
  const uint64_t serial = volume.header().holder_serial.fetch_add(1) + 1;
  if (const Status error = os::lock_byte(token, F_RDLCK, serial)) return Error{error};
  Holder holder = claim_word(volume, serial);
  if (holder == Holder::kNone && reap_holders(session) != 0) holder = claim_word(volume, serial);
  if (holder == Holder::kNone) return Error{ENFILE};
  return holder;
}

bool holder_lives(Session& session, Holder holder) {
  Shared<uint64_t>& word = word_of(session.volume(), holder);
  return word.get() != 0 && !Probe(session.volume()).mark_if_ended(word);
}

size_t reap_holders(Session& session) {
  const Volume& volume = session.volume();
  bool any = false;
  Probe probe(volume);
  for (Shared<uint64_t>& word : words(volume)) any = probe.mark_if_ended(word) || any;
  if (!any) return 0;

  const LockScope reaping(session, volume.header().reap_lock);
  size_t count = 0;
  for (Shared<uint64_t>& word : words(volume)) {
    if ((word.get() & kEnded) == 0) continue;
    word.set(word.get() | kBeingReaped);
    ++count;
  }
  if (count == 0) return 0;
  session.repair_dead();  // An open that had committed counts, so it must be there to be found.
  const auto ended = [&](Holder holder) {
    const uint64_t word = word_of(volume, holder).get();
    return word == 0 || (word & kBeingReaped) != 0;
  };
  for_each_description(volume, [&](OpenFile& record) { drop_ended_references(session, record, ended); });
  for (Shared<uint64_t>& word : words(volume)) {
    if ((word.get() & kBeingReaped) != 0) word.set(0);
  }
  return count;
}

size_t count_holders(Session& session) {
  return std::ranges::count_if(words(session.volume()),
                               [](const Shared<uint64_t>& word) { return word.get() != 0; });
}

}  // namespace headpond::fs
