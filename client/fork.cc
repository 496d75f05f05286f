#include "client/fork.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/prctl.h>

#include <csignal>

#include "client/calls.h"
#include "client/gate.h"
#include "client/mappings.h"
#include "client/open_file.h"
#include "client/settings.h"
#include "client/stand_in.h"
#include "fs/description.h"
#include "fs/holder.h"
#include "fs/mapping.h"

namespace headpond::client {
namespace {

bool holds_anything() {
  return descriptors().has_open() || !mappings.empty() ||
         context().directory_node.load(std::memory_order_relaxed) != fs::Node::kNone;
}

// Lets the child make sense of /proc/PARENT/fd. A label costs five system calls, so their number is bounded.
void label_descriptors(DescriptorTable& table) {
  int allowance = 32;
  table.for_each([&](int number, Entry& entry) {
    if (entry.stand_in == StandIn::kPlaceholder && allowance-- > 0) put_label(number, entry);
  });
}

fs::Status retain_all(fs::Holder holder) {
  fs::Status failure = 0;
  const auto note = [&](fs::Status status) { failure = failure != 0 ? failure : status; };
  descriptors().for_each(
      [&](int, Entry& entry) { note(fs::retain(self.session, entry.description, holder)); });
  if (context().directory != fs::Description::kNone)
    note(fs::retain(self.session, context().directory, holder));
  for (const Piece& piece : mappings.all()) note(fs::pin(self.session, piece.description, holder));
  return failure;
}

// What libc's fork renews in a child, and a bare system call does not. The volume's robust mutexes need both:
// with the parent's list the child would write to the parent's mutex, and with its id never be seen to die.
class LibcThread {
 public:
  void locate() {
    size_t length = 0;
    if (list_ == nullptr) raw_syscall(SYS_get_robust_list, 0, &list_, &length);
    if (id_ == nullptr) raw_syscall(SYS_prctl, PR_GET_TID_ADDRESS, &id_);
  }

  void renew() const {
    if (id_ != nullptr) *id_ = static_cast<pid_t>(raw_syscall(SYS_gettid));
    if (list_ == nullptr) return;
    list_->list.next = &list_->list;
    list_->list_op_pending = nullptr;
    raw_syscall(SYS_set_robust_list, list_, sizeof *list_);
  }

 private:
  robust_list_head* list_ = nullptr;
  pid_t* id_ = nullptr;
};

[[gnu::tls_model("initial-exec")]] constinit thread_local LibcThread libc_thread;

void forget_parent() {
  libc_thread.renew();
  descriptors().reset_after_fork();
  mappings.mutex().reset();
  process.mutex.reset();
  process.holder = fs::Holder::kNone;
  process.has_record_locks.store(false, std::memory_order_relaxed);
  self.session.forget();
  self.connected = false;
  fork_mark.intact = true;
}

// Requires every lock. If the child's holder cannot be made now, the child catches up at its first call.
long fork_with_holder(const hook::Call& call) {
  descriptors().release_spares();
  label_descriptors(descriptors());
  const KernelFile token(settings.state_path, O_RDONLY);
  const auto holder = token ? fs::create_holder(self.session, token.number()) : fs::Error{-token.number()};
  if (holder && retain_all(*holder) != 0) return -ENOMEM;
  const long result = call_kernel_inside(call);
  if (result == 0) {
    forget_parent();
    fork_mark.intact = holder && keep_holder(*holder, token.number()) == 0;
  }
  return result;
}

long fork_process(const hook::Call& call) {
  const bool connected = holds_anything() && connect() == 0;
  const Locked table_locked(descriptors().mutex()), mappings_locked(mappings.mutex());
  const Locked process_locked(process.mutex);
  if (connected) return fork_with_holder(call);
  const long result = call_kernel_inside(call);
  if (result == 0) {
    forget_parent();
    fork_mark.intact = !holds_anything();
  }
  return result;
}

void prepare_vfork() {
  if (in_vfork_child()) return;
  DescriptorTable& table = descriptors();
  const Locked locked(table.mutex());
  table.release_spares();
  label_descriptors(table);
  self.vfork_parent = static_cast<pid_t>(raw_syscall(SYS_getpid));
}

// The parent's other threads run on, so a number that they opened after the vfork is not open in the child.
void copy_entry(DescriptorTable& table, int number, const Entry& entry) {
  if (!single_threaded() && raw_syscall(SYS_fcntl, number, F_GETFD) < 0) return;
  if (table.make_room(number) && fs::retain(self.session, entry.description, process.holder) == 0)
    table.put(number, entry);
}

long begin_overlay(const Request& /*request*/) {
  Context &parent = process.context, &child = self.overlay;
  const bool holds = holds_anything();
  self.context = &child;
  child.umask.store(parent.umask.load(std::memory_order_relaxed), std::memory_order_relaxed);
  child.way_to_mount.store(parent.way_to_mount.load(std::memory_order_relaxed), std::memory_order_relaxed);
  if (!holds || connect() != 0) return 0;

  const Locked locked(parent.descriptors.mutex());
  parent.descriptors.for_each(
      [&](int number, Entry& entry) { copy_entry(child.descriptors, number, entry); });
  if (parent.directory != fs::Description::kNone &&
      fs::retain(self.session, parent.directory, process.holder) == 0) {
    child.directory = parent.directory;
    child.directory_node.store(parent.directory_node.load(std::memory_order_relaxed),
                               std::memory_order_relaxed);
  }
  return 0;
}

long end_overlay(const Request& /*request*/) {
  Context& child = self.overlay;
  self.context = &process.context;
  self.connected = false;  // The credentials may be the child's.
  child.descriptors.for_each([](int, Entry& entry) { drop(entry.description); });
  child.descriptors.discard();
  drop(child.directory);
  child.directory = fs::Description::kNone;
  child.directory_node.store(fs::Node::kNone, std::memory_order_relaxed);
  return 0;
}

struct CloneArguments {
  uint64_t flags;
  uint64_t stack;
};

CloneArguments read_arguments(const Request& request) {
  constexpr size_t kStackWord = 5;  // Of struct clone_args.
  switch (request.call.number) {
    case SYS_fork: return {SIGCHLD, 0};
    case SYS_vfork: return {CLONE_VM | CLONE_VFORK, 0};
    case SYS_clone: return {request.argument<uint64_t>(0), request.argument<uint64_t>(1)};
    default:
      return {request.argument<const uint64_t*>(0)[0], request.argument<const uint64_t*>(0)[kStackWord]};
  }
}

}  // namespace

void follow_vfork() {
  static constexpr Rule kBegin{begin_overlay}, kEnd{end_overlay};
  if (raw_syscall(SYS_getpid) != self.vfork_parent) {
    if (!in_vfork_child() && self.frame == nullptr) serve({}, kBegin);
    return;
  }
  self.vfork_parent = 0;
  if (!in_vfork_child()) return;
  // The child may have been killed inside a call.
  const bool cut_short = self.frame != nullptr;
  if (cut_short) abandon_call();
  if (cut_short) self.holding.store(false, std::memory_order_relaxed);
  serve({}, kEnd);
}

void catch_up_with_fork() {
  forget_parent();
  if (!holds_anything()) return;
  const bool connected = connect() == 0;
  const auto lost = [&](fs::Description description) {
    return !connected || fs::retain(self.session, description, process.holder) != 0;
  };
  // What the parent has closed since is left to its stand-in, on which every call fails.
  Context& own = context();
  own.descriptors.for_each([&](int number, Entry& entry) {
    if (!lost(entry.description)) return;
    own.descriptors.withdraw(number);
    own.descriptors.forget(number);
  });
  if (own.directory != fs::Description::kNone && lost(own.directory)) own.directory = fs::Description::kNone;
  if (!connected) return;
  for (const Piece& piece : mappings.all()) fs::pin(self.session, piece.description, process.holder);
}

long calls::clone(const Request& request) {
  constexpr size_t kSmallestCloneArguments = 64;
  if (request.call.number == SYS_clone3 && request.argument<size_t>(1) < kSmallestCloneArguments)
    return kPassOn;
  const auto [flags, stack] = read_arguments(request);
  if ((flags & CLONE_VM) != 0) {
    if ((flags & (CLONE_VFORK | CLONE_FILES | CLONE_SETTLS)) == CLONE_VFORK) prepare_vfork();
    return kPassOn;
  }
  if ((flags & CLONE_CHILD_SETTID) == 0) libc_thread.locate();
  // On a new stack the child could not return through our frames.
  if (stack != 0 || (flags & (CLONE_FILES | CLONE_SETTLS | CLONE_VFORK)) != 0) return kPassOn;
  return fork_process(request.call);
}

}  // namespace headpond::client
