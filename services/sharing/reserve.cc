#include "services/sharing/reserve.h"

#include <fcntl.h>

#include "fs/description.h"
#include "fs/file.h"

namespace headpond::services {
namespace {

constexpr int64_t kStepBytes = 32 << 10;
constexpr uint64_t kMaxBytes = 16 << 20;

}  // namespace

// A file with no name, which goes with the daemon.
Reserve::Reserve(fs::Volume& volume) : volume_(volume), holder_(volume) {
  fs::Path root(volume.root(), "");
  fs::Credentials who = own_credentials();
  who.privileged = true;
  const auto file = fs::open(session_of(volume), who, holder_.get(), root, O_TMPFILE | O_WRONLY, 0600);
  if (file) file_ = *file;
  refill();
}

Reserve::~Reserve() {
  if (file_ != fs::Description::kNone) fs::release(session_of(volume_), file_, holder_.get());
}

void Reserve::refill() {
  const std::lock_guard lock(mutex_);
  const fs::OwnCopyScope asks_nothing(session_of(volume_));
  const auto wanted = static_cast<int64_t>(std::min(volume_.size_bytes() / 128, kMaxBytes));
  while (file_ != fs::Description::kNone && bytes_ < wanted &&
         fs::allocate(session_of(volume_), file_, 0, bytes_, kStepBytes) == 0) {
    bytes_ += kStepBytes;
  }
}

bool Reserve::give_up_some() {
  const std::lock_guard lock(mutex_);
  if (bytes_ == 0) return false;
  bytes_ -= kStepBytes;
  return fs::truncate(session_of(volume_), file_, bytes_) == 0;
}

}  // namespace headpond::services
