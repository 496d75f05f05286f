// Steps that start and replace processes, pass descriptors between them, and change who they are.
#include <linux/capability.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <thread>

#include "tests/differential/crew.h"

namespace headpond::differential {
namespace {

using Order = Worker::Order;

bool choose_route(Run& run) {
  return run.board.routes == Routes::kMixed ? run.chance(50) : run.self().preloaded;
}

// The preload hands a directory to the kernel by its path, and the mount would not keep an O_PATH file alive.
bool can_lend(Run& run, int fd) {
  struct stat status {};
  if (run.origin(fd) != Origin::kPreload || fstat(fd, &status) != 0) return true;
  if (S_ISDIR(status.st_mode)) return status.st_nlink != 0 && geteuid() == 0;
  return status.st_nlink != 0 || !Run::is_path_only(fd);
}

void note_loan(Run& run, int fd) {
  if (run.origin(fd) == Origin::kPreload && (fcntl(fd, F_GETFL) & O_APPEND) != 0)
    run.board.has_lent_appender = true;
}

// Notes who will serve each descriptor after an exec, and gives up what the manual says cannot follow.
void prepare_exec(Run& run, Worker& next, bool was_preloaded) {
  const bool loses_preload = was_preloaded && !next.preloaded;
  if (was_preloaded && run.features.mounted) {
    for (const int fd : std::vector(run.descriptors)) {
      if (can_lend(run, fd) || (next.preloaded && !Run::is_path_only(fd))) continue;
      CALL(close, fd);
      run.closed(fd);
    }
    if (is_removed(AT_FDCWD)) go_home(run);
  }
  next.origins = run.self().origins;
  for (const int fd : run.descriptors) {
    const bool stays_lent = loses_preload || (run.features.mounted && Run::is_path_only(fd));
    if (stays_lent) note_loan(run, fd);
    if (stays_lent && run.origin(fd) == Origin::kPreload) next.origins.at(fd) = Origin::kLent;
  }
}

void drop_record_locks(Run& run) {
  struct flock all {};
  all.l_type = F_UNLCK;
  run.self().has_locked = true;
  for (int fd = 0; fd < kBoardDescriptor; ++fd) {
    if (run.origin(fd) != Origin::kClosed) fcntl(fd, F_SETLK, &all);
  }
}

void execute(const Launch& launch, bool with_directory) {
  if (with_directory) {
    syscall(SYS_execveat, AT_FDCWD, Launch::kProgram, launch.arguments.data(), launch.environment.data(), 0);
  } else {
    execve(Launch::kProgram, launch.arguments.data(), launch.environment.data());
  }
  _exit(errno);
}

void replace_program(Run& run) {
  Worker& self = run.self();
  const bool was_preloaded = self.preloaded;
  // What carries record locks to a program without the preload would keep its files open too.
  const bool preloaded = choose_route(run) || (was_preloaded && self.has_locked);
  unmap_all(run);
  if (preloaded && !was_preloaded) drop_record_locks(run);
  self.preloaded = preloaded;
  prepare_exec(run, self, was_preloaded);
  const bool with_directory = run.chance(50);
  run.write_down(with_directory ? "\nSYS_execveat() = 0" : "\nSYS_execve() = 0");
  sem_post(&self.turn);  // The new program goes on with this turn.
  execute(Launch(run.board, run.worker), with_directory);
}

pid_t fork_somehow(Run& run) {
  const uint64_t clone3_arguments[8] = {0, 0, 0, 0, SIGCHLD};
  const uint64_t how = run.below(4);
  run.write_down(std::array{"\nfork", "\nSYS_fork", "\nSYS_clone", "\nSYS_clone3"}[how] +
                 std::string("() = 0"));
  if (how == 1) return static_cast<pid_t>(syscall(SYS_fork));
  if (how == 2) return static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
  const long child = how == 3 ? syscall(SYS_clone3, clone3_arguments, sizeof clone3_arguments) : -1;
  return child < 0 ? fork() : static_cast<pid_t>(child);  // Containers often refuse clone3.
}

[[gnu::noinline]] pid_t vfork_and_execute(const Launch& launch) {
  const pid_t child = vfork();             // NOLINT(clang-analyzer-security.insecureAPI.vfork): under test.
  if (child == 0) execute(launch, false);  // NOLINT(clang-analyzer-unix.Vfork): it only calls exec and _exit.
  return child;
}

pid_t spawn_somehow(Run& run, const Launch& launch) {
  pid_t child = -1;
  const uint64_t how = run.below(3);
  if (how == 0) {
    CALL(posix_spawn, &child, Launch::kProgram, nullptr, nullptr, launch.arguments.data(),
         launch.environment.data());
  } else if (how == 1) {
    run.write_down("\nSYS_vfork() = 0");
    child = vfork_and_execute(launch);
  } else if (child = fork_somehow(run); child == 0) {
    execute(launch, false);
  }
  return child;
}

void wait_for(Run& run, pid_t child) {
  int status = 0;
  siginfo_t ending{};
  if (run.chance(50)) {
    run.write_down("\nSYS_wait4() = " +
                   std::to_string(wait4(child, &status, 0, nullptr) == child ? status : -1));
  } else {
    run.write_down("\nSYS_waitid() = " + std::to_string(waitid(P_PID, child, &ending, WEXITED)));
  }
}

// The child stays if there is room for it. Otherwise it takes a few steps and ends.
void start_child(Run& run) {
  if (run.self().visiting) return;
  const bool executes = run.chance(60);
  const size_t index = enrol(run.board, executes ? choose_route(run) : run.self().preloaded);
  Worker& child = run.board.workers[index];
  child.visiting = count_workers(run.board) >= run.board.most_residents;
  // When the buffer notices that an exec has ended a mapping, the file's times change.
  if (executes) unmap_all(run);
  child.origins = run.self().origins;
  if (executes) prepare_exec(run, child, run.self().preloaded);
  const pid_t pid = executes ? spawn_somehow(run, Launch(run.board, index)) : fork_somehow(run);
  if (pid == 0) {
    run.worker = index;
    work(run);
  }
  child.pid = pid;
  if (pid < 0 || !give_turn(child, Order::kStep, run.below(10))) _exit(1);
  if (child.visiting) {
    if (!give_turn(child, run.one_of({Order::kExit, Order::kDie}))) _exit(1);
    wait_for(run, pid);
  }
  run.write_down("\nprocess " + std::to_string(run.worker) + " again:");
}

// A message with room for one descriptor.
struct Letter {
  Letter() = default;
  Letter(const Letter&) = delete;
  Letter& operator=(const Letter&) = delete;

  char byte = 0;
  iovec text{&byte, 1};
  alignas(cmsghdr) char rights[CMSG_SPACE(sizeof(int))] = {};
  mmsghdr message{
      {.msg_iov = &text, .msg_iovlen = 1, .msg_control = rights, .msg_controllen = sizeof rights}};
};

void send_descriptor(Run& run, size_t to) {
  const int fd = run.descriptor(Want::kAny);
  if (run.origin(fd) == Origin::kClosed || !can_lend(run, fd)) return;
  note_loan(run, fd);
  Letter letter;
  cmsghdr* header = CMSG_FIRSTHDR(&letter.message.msg_hdr);
  *header = {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
  const long sent = run.chance(50) ? EITHER(sendmsg, mailbox_input(to), &letter.message.msg_hdr, 0)
                                   : EITHER(sendmmsg, mailbox_input(to), &letter.message, 1U, 0);
  run.note("with " + std::to_string(fd));
  if (sent == 1) run.board.mail[to] = run.origin(fd) == Origin::kMount ? Origin::kMount : Origin::kLent;
}

void receive_descriptor(Run& run) {
  if (run.self().preloaded) drop_record_locks(run);
  Letter letter;
  const int mailbox = mailbox_output(run.worker);
  const long received = run.chance(50)
                            ? EITHER(recvmsg, mailbox, &letter.message.msg_hdr, MSG_DONTWAIT)
                            : EITHER(recvmmsg, mailbox, &letter.message, 1U, MSG_DONTWAIT, nullptr);
  if (received != 1) return;
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(reinterpret_cast<cmsghdr*>(letter.rights)), sizeof fd);
  run.note("with " + std::to_string(fd));
  ++run.board.removals;
  run.opened(fd, std::exchange(run.board.mail[run.worker], Origin::kClosed));
}

void pass_descriptor(Run& run) {
  if (!run.features.mounted) return;
  if (run.board.mail[run.worker] != Origin::kClosed) return receive_descriptor(run);
  const size_t to = run.below(run.board.most_residents);
  if (run.board.mail[to] == Origin::kClosed) send_descriptor(run, to);
}

// Steps whose effect depends on who takes them, and which leave no descriptor behind.
void take_steps_on_names(Run& run) {
  for (int count = 0; count < 6; ++count) {
    const std::string_view name = run.one_of({"mkdir", "unlink", "symlink", "rename", "stat", "access",
                                              "chmod", "chown", "utimens", "xattr", "readlink"});
    run.take(*std::ranges::find(all_steps(), name, &Step::name));
  }
}

void use_thread(Run& run) {
  run.write_down("\nin a thread:");
  std::thread([&] { take_steps_on_names(run); }).join();
  run.write_down("\nSYS_exit(0) = 0");
}

void go_without_capabilities(Run& run) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct kept[2] = {};
  syscall(SYS_capget, &header, kept);
  __user_cap_data_struct none[2] = {kept[0], kept[1]};
  none[0].effective = none[1].effective = 0;
  SYS(capset, &header, &none[0]);
  take_steps_on_names(run);
  SYS(capset, &header, &kept[0]);
}

void act_as_another(Run& run) {
  if (!run.features.other_users) return;
  if (run.chance(15)) return go_without_capabilities(run);
  const gid_t groups[] = {kOtherGroup};
  const gid_t group = run.one_of<gid_t>({0, kOtherGroup, kOtherGroup + 1});
  SYS(setgroups, run.below(2), &groups[0]);
  switch (run.below(4)) {
    case 0: SYS(setfsgid, group), SYS(setfsuid, kOtherUser); break;
    case 1: SYS(setregid, -1, group), SYS(setreuid, -1, kOtherUser); break;
    case 2: SYS(setresgid, -1, group, -1), SYS(setresuid, -1, kOtherUser, -1); break;
    default: SYS(setresgid, group, -1, -1), SYS(setresuid, kOtherUser, -1, -1);  // Only access() minds.
  }
  take_steps_on_names(run);
  SYS(setfsuid, 0);
  SYS(setuid, 0);
  SYS(setresuid, 0, 0, 0);
  SYS(setgid, 0);
  SYS(setgroups, 0, nullptr);
}

Run* interrupted_run = nullptr;

void use_handler(Run& run) {
  interrupted_run = &run;
  struct sigaction action {};
  action.sa_handler = [](int) { take_steps_on_names(*interrupted_run); };
  action.sa_flags = run.maybe(50, SA_RESTART) | run.maybe(50, SA_NODEFER);
  CALL(sigaction, SIGUSR1, &action, nullptr);
  kill(getpid(), SIGUSR1);
  // The preload has handlers of its own, which must not show.
  struct {
    void (*handler)(int);
    uint64_t flags, restorer, mask;
  } seen{};
  SYS(rt_sigaction, run.one_of({SIGUSR1, SIGSEGV, SIGBUS}), nullptr, &seen, sizeof seen.mask);
  run.note(seen.handler == SIG_DFL ? "default" : seen.handler == action.sa_handler ? "ours" : "unknown");
  run.note(std::to_string(seen.flags));
}

}  // namespace

std::vector<Step> process_steps() {
  return {{"child", 2, start_child}, {"exec", 1, replace_program},    {"pass", 2, pass_descriptor},
          {"thread", 1, use_thread}, {"identity", 2, act_as_another}, {"signal", 1, use_handler}};
}

}  // namespace headpond::differential
