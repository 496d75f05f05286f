#include "client/rules.h"

#include "client/calls.h"
#include "client/signals.h"

namespace headpond::client {
namespace {

// Newer than the headers of some systems that we build on.
constexpr int kCloseRange = 436, kOpenAt2 = 437, kAccessAt2 = 439, kLandlockRuleset = 444,
              kSecretMemory = 447, kChmodAt2 = 452, kSetXattrAt = 463, kGetXattrAt = 464, kListXattrAt = 465,
              kRemoveXattrAt = 466, kGetFileAttributes = 468, kSetFileAttributes = 469;

constexpr Operand fd(int8_t index) { return {.descriptor = index}; }
constexpr Operand path(int8_t index) { return {.path = index}; }
constexpr Operand at(int8_t index) { return {index, static_cast<int8_t>(index + 1)}; }

using Table = std::array<Rule, kCallCount>;

constexpr void add(Table& table, std::initializer_list<int> numbers, const Rule& rule) {
  for (const int number : numbers) table[number] = rule;
}

// Calls that come in up to three forms: on a path, on a symbolic link itself, and on a descriptor.
constexpr void add_forms(Table& table, calls::Handler* handler, int on_path, int on_link, int on_descriptor) {
  table[on_path] = {handler, path(0)};
  if (on_link >= 0)
    table[on_link] = {.handler = handler, .first = path(0), .implied_flags = AT_SYMLINK_NOFOLLOW};
  if (on_descriptor >= 0) table[on_descriptor] = {handler, fd(0)};
}

constexpr Rule with_flags(calls::Handler* handler, int8_t flags_argument) {
  return {.handler = handler, .first = at(0), .flags_argument = flags_argument};
}

constexpr void add_data_calls(Table& table) {
  table[SYS_read] = {calls::read, fd(0)};
  table[SYS_write] = {calls::write, fd(0)};
  table[SYS_pread64] = {calls::pread, fd(0)};
  table[SYS_pwrite64] = {calls::pwrite, fd(0)};
  add(table, {SYS_readv, SYS_preadv, SYS_preadv2}, {calls::read_vector, fd(0)});
  add(table, {SYS_writev, SYS_pwritev, SYS_pwritev2}, {calls::write_vector, fd(0)});
  table[SYS_lseek] = {calls::seek, fd(0)};
  table[SYS_truncate] = {calls::truncate, path(0)};
  table[SYS_ftruncate] = {calls::truncate_open_file, fd(0)};
  table[SYS_fallocate] = {calls::allocate, fd(0)};
  add(table, {SYS_fsync, SYS_fdatasync}, {calls::sync_file, fd(0)});
  table[SYS_sync_file_range] = {calls::sync_file_range, fd(0)};
  table[SYS_syncfs] = {calls::sync_file_system, fd(0)};
  table[SYS_fadvise64] = {calls::advise, fd(0)};
  table[SYS_readahead] = {calls::read_ahead, fd(0)};
  table[SYS_copy_file_range] = {calls::copy_file_range, fd(0), fd(2)};
  table[SYS_sendfile] = {calls::send_file, fd(1), fd(0)};
  table[SYS_splice] = {calls::splice, fd(0), fd(2)};
}

constexpr void add_descriptor_calls(Table& table) {
  add(table, {SYS_open, SYS_creat}, {calls::open, path(0), {}, Rule::kMakesDescriptor});
  table[SYS_openat] = {calls::open, at(0), {}, Rule::kMakesDescriptor};
  table[kOpenAt2] = {calls::open_extended, at(0), {}, Rule::kMakesDescriptor};
  table[SYS_close] = {calls::close, fd(0), {}, Rule::kCloses};
  table[kCloseRange] = {.handler = calls::close_range, .traits = Rule::kAlways};
  table[SYS_dup] = {calls::duplicate, fd(0), {}, Rule::kMakesDescriptor};
  add(table, {SYS_dup2, SYS_dup3}, {calls::duplicate_onto, fd(0), fd(1)});
  table[SYS_fcntl] = {calls::control, fd(0), {}, Rule::kSeesSpares};
  table[SYS_ioctl] = {calls::device_control, fd(0)};
  table[SYS_flock] = {calls::lock_file, fd(0)};
}

constexpr void add_name_calls(Table& table) {
  table[SYS_mkdir] = {calls::make_directory, path(0)};
  table[SYS_mkdirat] = {calls::make_directory, at(0)};
  table[SYS_mknod] = {calls::make_node, path(0)};
  table[SYS_mknodat] = {calls::make_node, at(0)};
  table[SYS_symlink] = {calls::make_symlink, path(1)};
  table[SYS_symlinkat] = {calls::make_symlink, at(1)};
  table[SYS_link] = {calls::link, path(0), path(1)};
  table[SYS_linkat] = {.handler = calls::link, .first = at(0), .second = at(2), .flags_argument = 4};
  table[SYS_unlink] = {calls::unlink, path(0)};
  table[SYS_rmdir] = {.handler = calls::unlink, .first = path(0), .implied_flags = AT_REMOVEDIR};
  table[SYS_unlinkat] = with_flags(calls::unlink, 2);
  table[SYS_rename] = {calls::rename, path(0), path(1)};
  table[SYS_renameat] = {calls::rename, at(0), at(2)};
  table[SYS_renameat2] = {.handler = calls::rename, .first = at(0), .second = at(2), .flags_argument = 4};
  table[SYS_readlink] = {calls::read_link, path(0)};
  table[SYS_readlinkat] = {.handler = calls::read_link, .first = at(0), .implied_flags = AT_EMPTY_PATH};
  add(table, {SYS_getdents, SYS_getdents64}, {calls::read_directory, fd(0)});
  table[SYS_chdir] = {calls::change_directory, path(0), {}, Rule::kAlways};
  table[SYS_fchdir] = {calls::change_to_open_directory, fd(0), {}, Rule::kAlways};
  table[SYS_getcwd] = {.handler = calls::get_directory, .traits = Rule::kAlways};
}

constexpr void add_attribute_calls(Table& table) {
  add_forms(table, calls::stat, SYS_stat, SYS_lstat, -1);
  table[SYS_fstat] = {calls::stat_open_file, fd(0)};
  table[SYS_newfstatat] = with_flags(calls::stat, 3);
  table[SYS_statx] = with_flags(calls::statx, 2);
  add_forms(table, calls::stat_file_system, SYS_statfs, -1, SYS_fstatfs);
  table[SYS_access] = {calls::access, path(0)};
  table[SYS_faccessat] = {calls::access, at(0)};
  table[kAccessAt2] = with_flags(calls::access, 3);
  add_forms(table, calls::set_mode, SYS_chmod, -1, SYS_fchmod);
  table[SYS_fchmodat] = {calls::set_mode, at(0)};
  table[kChmodAt2] = with_flags(calls::set_mode, 3);
  add_forms(table, calls::set_owner, SYS_chown, SYS_lchown, SYS_fchown);
  table[SYS_fchownat] = with_flags(calls::set_owner, 4);
  add(table, {SYS_utime, SYS_utimes}, {calls::set_times, path(0)});
  table[SYS_futimesat] = {calls::set_times, at(0)};
  table[SYS_utimensat] = with_flags(calls::set_times, 3);
  add_forms(table, calls::get_xattr, SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr);
  add_forms(table, calls::set_xattr, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr);
  add_forms(table, calls::list_xattrs, SYS_listxattr, SYS_llistxattr, SYS_flistxattr);
  add_forms(table, calls::remove_xattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr);
  // Their callers fall back on older calls.
  add(table, {kSetXattrAt, kGetXattrAt, kListXattrAt, kRemoveXattrAt, kGetFileAttributes, kSetFileAttributes},
      {.handler = calls::refuse<ENOSYS>, .first = at(0), .implied_flags = AT_EMPTY_PATH});
  table[SYS_name_to_handle_at] = with_flags(calls::refuse<EOPNOTSUPP>, 4);
}

constexpr void add_memory_calls(Table& table) {
  table[SYS_mmap] = {calls::map, fd(4), {}, Rule::kTouchesMemory};
  table[SYS_munmap] = {.handler = calls::unmap, .traits = Rule::kTouchesMemory};
  table[SYS_mremap] = {.handler = calls::remap, .traits = Rule::kAlways};
  table[SYS_mprotect] = {.handler = calls::protect, .traits = Rule::kTouchesMemory};
  table[SYS_pkey_mprotect] = {.handler = calls::protect_with_key, .traits = Rule::kAlways};
  table[SYS_pkey_free] = {.handler = calls::free_key, .traits = Rule::kAlways};
  table[SYS_msync] = {.handler = calls::sync_mapping, .traits = Rule::kTouchesMemory};
  table[SYS_madvise] = {.handler = calls::advise_mapping, .traits = Rule::kTouchesMemory};
  table[SYS_remap_file_pages] = {.handler = calls::remap_pages, .traits = Rule::kTouchesMemory};
}

constexpr void add_process_calls(Table& table) {
  add(table, {SYS_fork, SYS_vfork, SYS_clone, SYS_clone3},
      {.handler = calls::clone, .traits = Rule::kAlways});
  table[SYS_execve] = {calls::execute, path(0), {}, Rule::kAlways};
  table[SYS_execveat] = {calls::execute, at(0), {}, Rule::kAlways, 4};
  table[SYS_exit_group] = {.handler = calls::exit, .traits = Rule::kAlways};
  table[SYS_exit] = {.handler = calls::end_thread, .traits = Rule::kAlways};
  table[SYS_rt_sigaction] = {.handler = set_signal_action, .traits = Rule::kAlways};
  table[SYS_umask] = {.handler = calls::set_umask, .traits = Rule::kAlways};
  add(table,
      {SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setfsuid,
       SYS_setfsgid, SYS_setgroups, SYS_capset},
      {.handler = calls::change_identity, .traits = Rule::kAlways});
  add(table, {SYS_wait4, SYS_waitid}, {.handler = calls::pass_on, .traits = Rule::kFollowsVfork});
}

constexpr void add_kernel_calls(Table& table) {
  add(table, {SYS_poll, SYS_ppoll}, {.handler = calls::poll, .traits = Rule::kSeesSpares});
  add(table, {SYS_select, SYS_pselect6}, {.handler = calls::select, .traits = Rule::kSeesSpares});
  add(table, {SYS_setrlimit, SYS_prlimit64},
      {.handler = calls::set_limit, .traits = Rule::kAlways | Rule::kMakesDescriptor});
  table[SYS_bind] = {.handler = calls::bind, .traits = Rule::kAlways};
  table[SYS_epoll_ctl] = {calls::watch, fd(2)};
  table[SYS_io_submit] = {.handler = calls::submit_async, .traits = Rule::kSeesSpares};
  add(table, {SYS_io_getevents, SYS_io_pgetevents},
      {.handler = calls::collect_async, .traits = Rule::kAlways});
  table[SYS_io_destroy] = {.handler = calls::destroy_async, .traits = Rule::kAlways};
  table[SYS_io_uring_setup] = {.handler = calls::set_up_ring,
                               .traits = Rule::kAlways | Rule::kMakesDescriptor};
  add(table, {SYS_sendmsg, SYS_sendmmsg}, {.handler = calls::send_message, .traits = Rule::kSeesSpares});
  table[SYS_recvmsg] = {.handler = calls::receive_message, .traits = Rule::kAlways};
  add(table,
      {SYS_socket,         SYS_socketpair,      SYS_accept,     SYS_accept4,       SYS_recvmmsg,
       SYS_pipe,           SYS_pipe2,           SYS_eventfd,    SYS_eventfd2,      SYS_epoll_create,
       SYS_epoll_create1,  SYS_signalfd,        SYS_signalfd4,  SYS_inotify_init,  SYS_inotify_init1,
       SYS_timerfd_create, SYS_memfd_create,    SYS_mq_open,    SYS_fanotify_init, SYS_open_by_handle_at,
       SYS_userfaultfd,    SYS_perf_event_open, SYS_pidfd_open, kLandlockRuleset,  kSecretMemory},
      {.handler = calls::pass_on, .traits = Rule::kMakesDescriptor});
}

constexpr Table make_table() {
  Table table{};
  add_data_calls(table);
  add_descriptor_calls(table);
  add_name_calls(table);
  add_attribute_calls(table);
  add_memory_calls(table);
  add_process_calls(table);
  add_kernel_calls(table);
  return table;
}

constexpr bool is_hooked(const Rule& rule) { return rule.first.exists() || rule.traits != 0; }

}  // namespace

constexpr Table kRules = make_table();

std::span<const uint16_t> hooked_calls() {
  static constexpr auto kNumbers = [] {
    std::array<uint16_t, std::ranges::count_if(kRules, is_hooked)> numbers{};
    size_t count = 0;
    for (size_t number = 0; number < kCallCount; ++number) {
      if (is_hooked(kRules[number])) numbers[count++] = number;
    }
    return numbers;
  }();
  return kNumbers;
}

}  // namespace headpond::client
