// Opening, closing, copying and controlling descriptors.
#include <linux/fs.h>
#include <sys/ioctl.h>

#include "client/calls.h"
#include "client/location.h"
#include "client/sharing.h"
#include "fs/attributes.h"
#include "fs/description.h"

namespace headpond::client::calls {
namespace {

constexpr unsigned kRangeUnshare = 2, kRangeCloseOnExec = 4;

// So that a program which is out of descriptors gets EMFILE before a file is made or truncated.
[[gnu::noinline]] fs::Status prepare_number(DescriptorTable& table) {
  const Locked locked(table.mutex());
  return table.has_lowest_spare() ? 0 : table.make_lowest_spare();
}

[[gnu::always_inline]] inline long open_inside(fs::Path& path, int flags, mode_t mode) {
  Context& own = context();
  DescriptorTable& table = own.descriptors;
  if (!table.has_lowest_spare()) [[unlikely]] {
    if (const fs::Status status = prepare_number(table)) return as_result(status);
  }
  mode &= ALLPERMS & ~own.umask.load(std::memory_order_relaxed);
  const auto description = fs::open(self.session, self.credentials, process.holder, path, flags, mode);
  if (!description) return as_result(description.error());
  const Locked locked(table.mutex());
  const long number = table.add(*description, (flags & O_CLOEXEC) != 0);
  if (number < 0) {
    drop(*description);
  } else if (process.uses_ring.load(std::memory_order_relaxed)) [[unlikely]] {
    put_twin(static_cast<int>(number), *table.find(static_cast<int>(number)));
  }
  return number;
}

[[gnu::noinline]] long open_special_file(const Request& request, Location& location) {
  if (settings.mounted) return ask_kernel(request, location);
  complain_of_no_fuse("opening a FIFO, socket or device in the buffer");
  return -ENXIO;
}

// Linux refuses these before it looks at the path.
bool contradict(int flags) {
  return (flags & O_PATH) == 0 && (flags & O_TMPFILE) == O_TMPFILE &&
         ((flags & O_CREAT) != 0 || (flags & O_ACCMODE) == O_RDONLY);
}

[[gnu::always_inline]] inline long open_with(const Request& request, int flags, mode_t mode) {
  if (contradict(flags)) [[unlikely]]
    return -EINVAL;
  const bool stops_at_link = (flags & O_NOFOLLOW) != 0 || (flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL);
  Location location(request, request.rule.first, stops_at_link ? fs::Follow::kNo : fs::Follow::kYes, false);
  return follow_path(
      request, location,
      [&](fs::Path& path) {
        const long result = open_inside(path, flags, mode);
        return result == -fs::kSpecialFile ? open_special_file(request, location) : result;
      },
      [&] { return ask_kernel(request, location); });
}

bool kernel_closes_on_exec(const Entry& entry) {
  return entry.close_on_exec || entry.stand_in == StandIn::kPlaceholder;
}

long duplicate_from(int number, long lowest, bool close_on_exec) {
  if (const fs::Status status = connect()) return as_result(status);
  DescriptorTable& table = descriptors();
  const Locked locked(table.mutex());
  const Entry* original = table.find(number);
  if (original == nullptr) return not_open(number);
  const Entry entry{original->description, original->stand_in, close_on_exec};
  table.release_spares();
  const long copy =
      raw_syscall(SYS_fcntl, number, kernel_closes_on_exec(entry) ? F_DUPFD_CLOEXEC : F_DUPFD, lowest);
  if (copy < 0) return copy;
  const fs::Status status = table.make_room(static_cast<int>(copy))
                                ? fs::retain(self.session, entry.description, process.holder)
                                : EMFILE;
  if (status != 0) {
    raw_syscall(SYS_close, copy);
    return as_result(status);
  }
  table.put(static_cast<int>(copy), entry);
  return copy;
}

// Requires the mutex. `entry` is what `target` is to be, or null if `source` is the kernel's.
long replace(DescriptorTable& table, int source, int target, const Entry* entry, int flags) {
  const bool was_open = table.find(target) != nullptr;
  const Entry old = was_open ? table.withdraw(target) : Entry{};

  const long result = raw_syscall(SYS_dup3, source, target, flags);
  if (result < 0) {
    if (was_open) table.put(target, old);
    return result;
  }
  if (entry != nullptr) {
    table.put(target, *entry);
  } else if (was_open) {
    table.forget(target);
  }
  if (was_open) release_entry(old);
  return result;
}

void set_close_on_exec(int number, Entry& entry, bool close_on_exec) {
  entry.close_on_exec = close_on_exec;
  if (entry.stand_in != StandIn::kPlaceholder)
    raw_syscall(SYS_fcntl, number, F_SETFD, close_on_exec ? FD_CLOEXEC : 0);
}

// Calls `act` with the entry, under the table's mutex.
template <typename Act>
long with_entry(int number, const Act& act) {
  DescriptorTable& table = descriptors();
  const Locked locked(table.mutex());
  Entry* entry = table.find(number);
  return entry != nullptr ? act(*entry) : not_open(number);
}

long change_close_on_exec(int number, bool close_on_exec) {
  return with_entry(number, [&](Entry& entry) {
    set_close_on_exec(number, entry, close_on_exec);
    return 0L;
  });
}

long set_status_flags(int number, int flags) {
  return with_description(number, [&](fs::Description description) -> long {
    if (is_path_only(description)) return -EBADF;
    fs::set_flags(self.session, description, flags);
    const StandIn stand_in = self.frame->used->entry.stand_in;
    if (stand_in == StandIn::kMountFile || stand_in == StandIn::kTwin)
      raw_syscall(SYS_fcntl, number, F_SETFL, flags & (O_APPEND | O_NONBLOCK));
    return 0;
  });
}

long answer(int number, long result) {
  return with_description(
      number, [&](fs::Description description) { return is_path_only(description) ? -EBADF : result; });
}

long count_unread(fs::Description description, int* count) {
  struct stat status {};
  if (const fs::Status failure = fs::stat(self.session, fs::node_of(self.session, description), status))
    return as_result(failure);
  if (!S_ISREG(status.st_mode)) return -ENOTTY;
  *count = static_cast<int>(status.st_size - fs::offset_of(self.session, description));
  return 0;
}

}  // namespace

long open(const Request& request) {
  if (request.call.number == SYS_creat) [[unlikely]] {
    hook::Call call = request.call;
    call = {SYS_open, {call.args[0], O_WRONLY | O_CREAT | O_TRUNC, call.args[1]}};
    return open(Request(call, request.rule));
  }
  return open_with(request, request.after_operand<int>(0), request.after_operand<mode_t>(1));
}

long open_extended(const Request& request) {
  struct How {
    uint64_t flags, mode, resolve;
  };
  if (request.argument<size_t>(3) < sizeof(How)) return -EINVAL;
  const How how = *request.argument<const How*>(2);
  // Callers do without the limits on resolving, as they must on older kernels.
  if (how.resolve != 0) return refuse(request, ENOSYS);
  const bool creates = (how.flags & O_CREAT) != 0 || (how.flags & O_TMPFILE) == O_TMPFILE;
  if (how.flags > INT_MAX || (how.mode & ~uint64_t{creates ? ALLPERMS : 0U}) != 0) return -EINVAL;
  constexpr uint64_t kPathFlags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
  if ((how.flags & O_PATH) != 0 && (how.flags & ~kPathFlags) != 0) return -EINVAL;
  return open_with(request, static_cast<int>(how.flags), how.mode);
}

long close(const Request& request) {
  const int number = request.argument<int>(0);
  const fs::Status published = has_shared_tree() ? publish_descriptors(number, number) : 0;
  return with_entry(number, [&](Entry& /*entry*/) {
    close_entry(number);
    return as_result(published);
  });
}

long close_range(const Request& request) {
  const auto first = request.argument<unsigned>(0), last = request.argument<unsigned>(1);
  const auto flags = request.argument<unsigned>(2);
  if (first > last || (flags & ~(kRangeUnshare | kRangeCloseOnExec)) != 0) return kPassOn;
  if ((flags & kRangeCloseOnExec) == 0 && descriptors().has_open()) publish_descriptors(first, last);
  DescriptorTable& table = descriptors();
  const Locked locked(table.mutex());
  table.for_each([&](int number, Entry& entry) {
    if (static_cast<unsigned>(number) < first || static_cast<unsigned>(number) > last) return;
    if ((flags & kRangeCloseOnExec) != 0) return set_close_on_exec(number, entry, true);
    close_entry(number);
  });
  table.release_spares();
  table.note_closed(first);
  return kPassOn;
}

long duplicate(const Request& request) {
  const int number = request.argument<int>(0);
  return descriptors().knows(number) ? duplicate_from(number, 0, false) : kPassOn;
}

long duplicate_onto(const Request& request) {
  const int source = request.argument<int>(0), target = request.argument<int>(1);
  const bool has_flags = request.call.number == SYS_dup3;
  const int flags = has_flags ? request.argument<int>(2) : 0;
  if (has_flags && ((flags & ~O_CLOEXEC) != 0 || source == target)) return -EINVAL;
  if (source != target && descriptors().knows(target)) publish_descriptors(target, target);

  DescriptorTable& table = descriptors();
  const Locked locked(table.mutex());
  if (table.state(source) == DescriptorTable::State::kSpare) return -EBADF;
  if (source == target) return table.knows(source) ? target : kPassOn;
  if (table.state(target) == DescriptorTable::State::kSpare) table.release_spares();
  const Entry* original = table.find(source);
  if (original == nullptr) return replace(table, source, target, nullptr, flags);

  if (!table.make_room(target)) return -EBADF;
  const Entry entry{original->description, original->stand_in, flags != 0};
  if (const fs::Status status = connect()) return as_result(status);
  if (const fs::Status status = fs::retain(self.session, entry.description, process.holder))
    return as_result(status);
  const long result = replace(table, source, target, &entry, kernel_closes_on_exec(entry) ? O_CLOEXEC : 0);
  if (result < 0) drop(entry.description);
  return result;
}

long control(const Request& request) {
  const int number = request.argument<int>(0), command = request.argument<int>(1);
  if (!descriptors().knows(number)) {
    if (command == F_DUPFD || command == F_DUPFD_CLOEXEC) release_spares();
    return kPassOn;
  }
  switch (command) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
      return duplicate_from(number, request.argument<long>(2), command == F_DUPFD_CLOEXEC);
    case F_GETFD: return with_entry(number, [](Entry& entry) -> long { return entry.close_on_exec; });
    case F_SETFD: return change_close_on_exec(number, (request.argument<int>(2) & FD_CLOEXEC) != 0);
    case F_GETFL:
      return with_description(number, [](fs::Description description) -> long {
        return fs::flags_of(self.session, description);
      });
    case F_SETFL: return set_status_flags(number, request.argument<int>(2));
    case F_GETLK:
    case F_SETLK:
    case F_SETLKW:
    case F_OFD_GETLK:
    case F_OFD_SETLK:
    case F_OFD_SETLKW: return lock_record(request);
    // A regular file sends no signals, so there is nobody to send them to.
    case F_GETOWN:
    case F_SETOWN:
    case F_SETOWN_EX:
    case F_GETSIG:
    case F_SETSIG: return answer(number, 0);
    case F_GETOWN_EX: return answer(number, kPassOn);
    case F_NOTIFY: return answer(number, (request.argument<unsigned>(2) & ~DN_MULTISHOT) == 0 ? 0 : -EINVAL);
    case F_GETLEASE: return answer(number, F_UNLCK);
    case F_GETPIPE_SZ:
    case F_SETPIPE_SZ: return -EBADF;
    default: return answer(number, -EINVAL);
  }
}

long device_control(const Request& request) {
  const int number = request.argument<int>(0);
  const auto command = request.argument<unsigned>(1);
  int* value = request.argument<int*>(2);
  if (const long status = answer(number, 0)) return status;
  if (command == FIOCLEX || command == FIONCLEX) return change_close_on_exec(number, command == FIOCLEX);
  return with_description(number, [&](fs::Description description) -> long {
    const int flags = fs::flags_of(self.session, description);
    switch (command) {
      case FIONREAD: return count_unread(description, value);
      case FIGETBSZ: *value = fs::kBlockBytes; return 0;
      case FIONBIO:
        fs::set_flags(self.session, description, *value != 0 ? flags | O_NONBLOCK : flags & ~O_NONBLOCK);
        return 0;
      case FICLONE:
      case FICLONERANGE:
      case FIDEDUPERANGE: return -EOPNOTSUPP;
      default: return -ENOTTY;
    }
  });
}

}  // namespace headpond::client::calls
