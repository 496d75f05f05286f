#include "client/connection.h"

#include <linux/capability.h>
#include <linux/limits.h>

#include <cstring>

#include "client/settings.h"
#include "client/sharing.h"
#include "client/user_memory.h"
#include "fs/description.h"
#include "fs/holder.h"
#include "fs/sharing.h"

namespace headpond::client {
namespace {

__user_cap_data_struct capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3]{};
  raw_syscall(SYS_capget, &header, sets);
  return sets[0];
}

std::span<const gid_t> read_groups() {
  long count = raw_syscall(SYS_getgroups, self.few_groups.size(), self.few_groups.data());
  if (count >= 0) return {self.few_groups.data(), static_cast<size_t>(count)};
  if (self.many_groups == nullptr) self.many_groups = map_memory<gid_t>(NGROUPS_MAX);
  count = raw_syscall(SYS_getgroups, NGROUPS_MAX, self.many_groups);
  return {self.many_groups, static_cast<size_t>(std::max(count, 0L))};
}

// The file system ids follow the effective ones unless setfsuid parts them. Setting -1 only reads.
void read_credentials() {
  const __user_cap_data_struct powers = capabilities();
  self.credentials = {
      .uid = static_cast<uid_t>(raw_syscall(SYS_setfsuid, -1)),
      .gid = static_cast<gid_t>(raw_syscall(SYS_setfsgid, -1)),
      .groups = read_groups(),
      .privileged = (powers.effective & CAP_TO_MASK(CAP_DAC_OVERRIDE)) != 0,
  };
  fs::Credentials& real = self.real_credentials = self.credentials;
  real.uid = static_cast<uid_t>(raw_syscall(SYS_getuid));
  real.gid = static_cast<gid_t>(raw_syscall(SYS_getgid));
  real.privileged = real.uid == 0 && (powers.permitted & CAP_TO_MASK(CAP_DAC_OVERRIDE)) != 0;
}

fs::Status attach() {
  if (process.attached.load(std::memory_order_relaxed)) return 0;
  if (const fs::Status status = process.volume.attach(settings.state_path, key.number)) {
    static constinit bool said = false;
    if (status == EMFILE || status == ENFILE) return status;
    if (!said) {
      complain(
          {"cannot attach the buffer at ", settings.mount(), ": ", settings.state_path, ": ",
           status == EPROTO ? "another version of Headpond made it" : std::strerror(status),
           status == ENOMEM
               ? "\n          It takes about 2.6 times the pool's size in address space. Raise: ulimit -v"
               : "\n          Check it with: headpond list"});
    }
    said = true;
    return EIO;
  }
  process.has_shared_tree.store(fs::has_shared_tree(process.volume), std::memory_order_relaxed);
  shared_range.set(process.volume.pool_base(), process.volume.mapped_bytes());
  raw_syscall(SYS_madvise, &fork_mark, sizeof fork_mark, MADV_WIPEONFORK);
  process.attached.store(true, std::memory_order_release);
  return 0;
}

fs::Status make_holder() {
  const KernelFile token(settings.state_path, O_RDONLY);
  if (!token) return token.number() == -EMFILE ? EMFILE : EIO;
  const auto holder = fs::create_holder(self.session, token.number());
  return holder ? keep_holder(*holder, token.number()) : holder.error();
}

}  // namespace

fs::Status connect_thread() {
  const Locked locked(process.mutex);
  if (const fs::Status status = attach()) return status;
  if (process.volume.stopped()) return EIO;
  if (!self.session.active()) {
    if (const fs::Status status = self.session.begin(process.volume)) return status;
    self.session.wait_hook() = keep_waiting;
  }
  if (process.holder == fs::Holder::kNone) {
    if (const fs::Status status = make_holder()) return status;
  }
  read_credentials();
  self.connected = true;
  return 0;
}

// A mapping keeps the token's open file, so we need no descriptor that the program could see or close.
fs::Status keep_holder(fs::Holder holder, int token) {
  const long page = raw_syscall(SYS_mmap, nullptr, kPageBytes, PROT_NONE, MAP_PRIVATE, token, 0);
  if (failed(page)) return static_cast<fs::Status>(-page);
  raw_syscall(SYS_madvise, page, kPageBytes, MADV_DONTFORK);
  process.holder = holder;
  process.pid = in_vfork_child() ? self.vfork_parent : static_cast<pid_t>(raw_syscall(SYS_getpid));
  return 0;
}

void drop(fs::Description description) {
  if (description != fs::Description::kNone && connect() == 0)
    fs::release(self.session, description, process.holder);
}

}  // namespace headpond::client
