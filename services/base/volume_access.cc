#include "services/base/volume_access.h"

#include <fcntl.h>

#include <chrono>
#include <thread>
#include <vector>

#include "fs/holder.h"
#include "services/base/failure.h"

namespace headpond::services {
namespace {

struct ThreadSession {
  ~ThreadSession() {
    if (session.active()) session.end();
  }
  fs::Session session;
};

std::vector<gid_t> own_groups() {
  std::vector<gid_t> groups(std::max(0, getgroups(0, nullptr)));
  groups.resize(std::max(0, getgroups(static_cast<int>(groups.size()), groups.data())));
  return groups;
}

}  // namespace

fs::Session& session_of(fs::Volume& volume) {
  thread_local ThreadSession own;
  while (!own.session.active()) {
    const fs::Status status = own.session.begin(volume);
    if (status == EAGAIN) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    } else if (status != 0) {
      fail_with_errno("cannot use the volume", status);
    }
  }
  return own.session;
}

const fs::Credentials& own_credentials() {
  // Never destroyed, since threads may outlive the program's destructors.
  static const auto* const groups = new std::vector<gid_t>(own_groups());
  static const fs::Credentials credentials{geteuid(), getegid(), *groups, geteuid() == 0};
  return credentials;
}

OwnHolder::OwnHolder(fs::Volume& volume) : token_(open(volume.state_path(), O_RDONLY | O_CLOEXEC)) {
  if (!token_) fail_with_errno(std::string("cannot open ") + volume.state_path());
  const fs::Result<fs::Holder> holder = fs::create_holder(session_of(volume), token_.get());
  if (!holder) fail_with_errno("cannot join the volume", holder.error());
  holder_ = *holder;
}

}  // namespace headpond::services
