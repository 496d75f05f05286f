#include "client/exec.h"

#include <dirent.h>
#include <unistd.h>

#include "client/calls.h"
#include "client/gate.h"
#include "client/location.h"
#include "client/program.h"
#include "client/sharing.h"
#include "client/working_directory.h"
#include "fs/description.h"
#include "fs/file_lock.h"
#include "fs/holder.h"

namespace headpond::client {
namespace {

// Above the numbers that scripts use by habit.
constexpr int kLowestToken = 32;

// What a token's offset says.
struct Ticket {
  fs::Holder holder;
  pid_t pid;  // Whose record locks the holder has, or 0.

  long encode() const { return static_cast<long>(pid) << 32 | static_cast<uint32_t>(holder); }
  static Ticket decode(long offset) {
    return {fs::Holder{static_cast<uint32_t>(offset)}, static_cast<pid_t>(offset >> 32)};
  }
};

template <typename Visit>
void for_each_inherited(const Visit& visit) {
  descriptors().for_each([&](int number, Entry& entry) {
    if (!entry.close_on_exec) visit(number, entry);
  });
}

// Closing any descriptor of a file ends the process's record locks on it.
bool exec_closes(fs::Node node) {
  bool closes = false;
  descriptors().for_each([&](int, Entry& entry) {
    closes |= entry.close_on_exec && fs::node_of(self.session, entry.description) == node &&
              !is_path_only(entry.description);
  });
  return closes;
}

void move_record_locks(fs::Holder from, fs::Holder to) {
  for_each_inherited([&](int, Entry& entry) {
    if (!exec_closes(fs::node_of(self.session, entry.description)))
      fs::move_record_locks(self.session, entry.description, from, to);
  });
}

// One attempt at exec. If that fails, all that the program can see is as it was.
class Crossing {
 public:
  fs::Status prepare() {
    const Context& own = context();
    if (!own.descriptors.has_open() && own.directory_node.load(std::memory_order_relaxed) == fs::Node::kNone)
      return 0;
    if (connect() != 0)
      return 0;  // The buffer is gone. Placeholders close, and the rest fail as they do now.
    const Locked locked(descriptors().mutex());
    descriptors().release_spares();
    const bool has_locks = process.has_record_locks.load(std::memory_order_relaxed) && !in_vfork_child();
    bool needs_holder = publish_directory();
    fs::Status failure = 0;
    for_each_inherited([&](int number, Entry& entry) {
      const bool lent = settings.mounted && put_mount_file(number, entry) == 0;
      if (!lent && entry.stand_in != StandIn::kLabel && failure == 0) failure = put_label(number, entry);
      needs_holder |= !lent || has_locks;
    });
    return failure != 0 || !needs_holder ? failure : make_holder(has_locks);
  }

  void undo() const {
    if (ticket_.pid != 0 && connect() == 0) {
      const Locked locked(descriptors().mutex());
      move_record_locks(ticket_.holder, process.holder);
    }
    if (token_ >= 0) raw_syscall(SYS_close, token_);
  }

 private:
  fs::Status make_holder(bool has_locks) {
    const KernelFile token(settings.state_path, O_RDONLY);
    if (!token) return -token.number();
    const auto holder = fs::create_holder(self.session, token.number());
    if (!holder) return holder.error();
    fs::Status failure = 0;
    const auto keep = [&](fs::Description description) {
      if (failure == 0) failure = fs::retain(self.session, description, *holder);
    };
    for_each_inherited([&](int, Entry& entry) { keep(entry.description); });
    if (context().directory != fs::Description::kNone) keep(context().directory);
    if (failure != 0) return failure;

    token_ = raw_syscall(SYS_fcntl, token.number(), F_DUPFD, kLowestToken);
    if (token_ < 0) token_ = raw_syscall(SYS_fcntl, token.number(), F_DUPFD, STDERR_FILENO + 1);
    if (token_ < 0) return EMFILE;
    ticket_ = {*holder, has_locks ? process.pid : 0};
    raw_syscall(SYS_lseek, token_, ticket_.encode(), SEEK_SET);
    if (has_locks) move_record_locks(process.holder, *holder);
    return 0;
  }

  long token_ = -1;
  Ticket ticket_{};
};

long cross(const Request& request, const hook::Call& call) {
  // A search of PATH tries many names that are not there.
  const char* path = reinterpret_cast<const char*>(call.args[request.rule.first.path]);
  if (process.attached.load(std::memory_order_relaxed) && call.number == SYS_execve &&
      raw_syscall(SYS_access, path, F_OK) == -ENOENT)
    return -ENOENT;
  if (!settings.mounted && call.number == SYS_execve) warn_if_cut_off(call);
  publish_before_exec();
  Crossing crossing;
  if (const fs::Status status = crossing.prepare()) return as_result(status);
  if (!in_vfork_child() && self.session.active()) {
    open_gate();
    self.session.end();
    self.connected = false;
  }
  const long result = call_kernel_on_paths(call);
  crossing.undo();
  return result;
}

// What execute_inside returns when it has read a script, whose interpreter is to be run instead.
constexpr long kInterpret = 1;

// `script` is null for an interpreter, which cannot be one itself.
long execute_inside(const Request& request, Location& location, Script* script) {
  const auto node = fs::resolve(self.session, self.credentials, location.path(), follow_of(request));
  if (!node) return as_result(node.error());
  if (!settings.mounted) {
    const auto is_script = examine_program(*node, script);
    if (!is_script) return as_result(is_script.error());
    if (*is_script) return kInterpret;
    complain_of_no_fuse("running a program that is in the buffer");
    return -EACCES;
  }
  // The kernel gets the path as the program gave it, since a script is told that name.
  if (location.origin() >= 0) {
    if (const long status = lend_to_kernel(location.origin())) return status;
  }
  return cross(request, request.call);
}

[[gnu::noinline]] long execute_path(const Request& request, Script* script) {
  Location location(request, request.rule.first, follow_of(request), (request.flags() & AT_EMPTY_PATH) != 0);
  return follow_path(
      request, location, [&](fs::Path& /*path*/) { return execute_inside(request, location, script); },
      [&] {
        hook::Call call = request.call;
        const long status = location.fill_in(call);
        return status != 0 ? status : cross(request, call);
      });
}

// Adopts a descriptor if it is ours. Returns whether it is a token.
bool examine(int listing, const char* name, int number) {
  char target[fs::kMaxPathBytes];
  const long length = raw_syscall(SYS_readlinkat, listing, name, target, sizeof target - 1);
  if (length <= 0 || target[0] != '/') return false;
  target[length] = '\0';
  const std::string_view link(target, length);
  if (const auto label = read_label(link)) {
    adopt(number, {*label, StandIn::kLabel, false});
  } else if (settings.mounted && skip_mount(target) != nullptr) {
    // Whoever opened any other relies on the kernel's offset, so the kernel goes on serving it.
    const auto behind = was_lent(number) ? description_behind(number) : std::nullopt;
    if (behind) adopt(number, {*behind, StandIn::kMountFile, false});
  } else if (last_component(link) == last_component(settings.state_path)) {
    struct stat found {};
    struct stat state {};
    return raw_syscall(SYS_fstat, number, &found) == 0 &&
           raw_syscall(SYS_stat, settings.state_path, &state) == 0 && found.st_dev == state.st_dev &&
           found.st_ino == state.st_ino && raw_syscall(SYS_lseek, number, 0, SEEK_CUR) > 0;
  }
  return false;
}

// Returns the token, or -1.
int adopt_descriptors() {
  const KernelFile listing("/proc/self/fd", O_RDONLY | O_DIRECTORY);
  int token = -1;
  alignas(dirent64) char entries[2048];
  for (long size;
       listing && (size = raw_syscall(SYS_getdents64, listing.number(), entries, sizeof entries)) > 0;) {
    for (long at = 0; at < size; at += reinterpret_cast<const dirent64*>(entries + at)->d_reclen) {
      const char* name = entries + at + offsetof(dirent64, d_name);
      std::string_view digits = name;
      const int number = take_number<int>(digits).value_or(listing.number());
      if (number != listing.number() && examine(listing.number(), name, number)) token = number;
    }
  }
  return token;
}

}  // namespace

void inherit() {
  const int token = adopt_descriptors();
  discover_directory();
  if (token < 0) return;
  const Ticket ticket = Ticket::decode(raw_syscall(SYS_lseek, token, 0, SEEK_CUR));
  if (ticket.pid != 0 && connect() == 0 && ticket.pid == process.pid) {
    move_record_locks(ticket.holder, process.holder);
    process.has_record_locks.store(true, std::memory_order_relaxed);
  }
  raw_syscall(SYS_close, token);
}

long calls::execute(const Request& request) {
  Script script;
  const long result = execute_path(request, request.call.number == SYS_execve ? &script : nullptr);
  if (result != kInterpret) return result;
  const auto call = script.call_for(request.call);
  return call ? execute_path(Request(*call, request.rule), nullptr) : -ENOMEM;
}

// The daemon would drop our references soon. Doing it now wakes those who wait for our locks at once.
long calls::exit(const Request& request) {
  publish_before_exit();
  DescriptorTable& table = descriptors();
  // Other threads could be in calls to the last.
  if (!table.has_open() || in_vfork_child() || !single_threaded()) return kPassOn;
  table.for_each([](int, Entry& entry) { release_entry(entry); });
  return call_kernel_inside(request.call);
}

}  // namespace headpond::client
