// Uses the real libc under the hook. `hook_probe SCENARIO` exits with 0 if the scenario holds.
#include "client/hook/testing/probe.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
#include <unwind.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "client/hook/raw_syscall.h"

#define CHECK(condition) check(condition, #condition, __LINE__)

namespace headpond::hook {
namespace {

void check(bool holds, const char* text, int line) {
  if (holds) return;
  hook_test_dispatcher = nullptr;
  std::fprintf(stderr, "probe.cc:%d: not true: %s\n", line, text);
  std::exit(1);
}

// By number. They are shared with children.
std::atomic<int>* counts;

Verdict count(Call& call) {
  if (call.number >= 0 && call.number < 512) ++counts[call.number];
  return Verdict::kPass;
}

int status_of(pid_t child) {
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
  return WEXITSTATUS(status);
}

void calls_inside_libc_are_served() {
  hook_test_dispatcher = [](Call& call) {
    call.result = -EXDEV;
    return call.number == SYS_openat || call.number == SYS_open ? Verdict::kDone : Verdict::kPass;
  };
  CHECK(open("/", O_RDONLY) == -1 && errno == EXDEV);
  CHECK(std::fopen("/", "r") == nullptr && errno == EXDEV);
  CHECK(opendir("/") == nullptr && errno == EXDEV);
}

void syscall_function_is_served() {
  hook_test_dispatcher = [](Call& call) {
    for (const long argument : call.args) call.result = call.result * 10 + argument;
    return call.number == 9999 ? Verdict::kDone : Verdict::kPass;
  };
  CHECK(syscall(9999, 1L, 2L, 3L, 4L, 5L, 6L) == 123456);
  CHECK(syscall(SYS_getpid) == raw_syscall(SYS_getpid));
}

void children_start() {
  const pid_t forked = fork();
  if (forked == 0) _exit(3);
  CHECK(status_of(forked) == 3 && counts[SYS_clone] == 1 && counts[SYS_exit_group] == 1);

  const pid_t vforked = vfork();
  if (vforked == 0) _exit(4);
  CHECK(status_of(vforked) == 4 && counts[SYS_vfork] == 1);

  const char* arguments[] = {"sh", "-c", "exit 5", nullptr};
  pid_t spawned = 0;
  CHECK(posix_spawn(&spawned, "/bin/sh", nullptr, nullptr, const_cast<char**>(arguments), nullptr) == 0);
  CHECK(status_of(spawned) == 5 && counts[SYS_execve] == 1);

  alignas(16) static char stack[65536];
  const int clones = counts[SYS_clone];
  CHECK(status_of(clone([](void*) { return 6; }, stack + sizeof stack, SIGCHLD, nullptr)) == 6);
  CHECK(counts[SYS_clone] == clones + 1);
}

void dispatcher_may_fork() {
  hook_test_dispatcher = [](Call& call) {
    if (call.number != SYS_clone) return Verdict::kPass;
    const auto& args = call.args;
    call.result = raw_syscall(SYS_clone, args[0], args[1], args[2], args[3], args[4]);
    count(call);
    return Verdict::kDone;
  };
  const pid_t child = fork();
  if (child == 0) _exit(3);
  CHECK(status_of(child) == 3 && counts[SYS_clone] == 2);
}

int pipe_ends[2];
std::atomic<bool> destroyed;

void* read_for_ever(void*) {
  struct Guard {
    ~Guard() { destroyed = true; }
  } guard;
  for (char byte = 0;;) CHECK(read(pipe_ends[0], &byte, 1) != 0);
}

// The destructor runs only if unwinding gets through every frame.
void cancel_reader(useconds_t after) {
  destroyed = false;
  const int reads = counts[SYS_read];
  pthread_t thread;
  CHECK(pthread_create(&thread, nullptr, read_for_ever, nullptr) == 0);
  while (counts[SYS_read] == reads) usleep(10);
  usleep(after);
  void* result = nullptr;
  CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
  CHECK(result == PTHREAD_CANCELED && destroyed);
}

void blocked_read_is_cancelled() {
  CHECK(pipe(pipe_ends) == 0);
  cancel_reader(20'000);
}

void busy_read_is_cancelled_anywhere() {
  hook_test_dispatcher = [](Call& call) {
    if (call.number != SYS_read || static_cast<int>(call.args[0]) != -1) return Verdict::kPass;
    call.result = 1;
    count(call);
    return Verdict::kDone;
  };
  pipe_ends[0] = -1;
  for (int round = 0; round < 200; ++round) cancel_reader(0);
}

// The signal comes while the thread is in the dispatcher, which then lets the read block.
void read_is_cancelled_inside_dispatcher() {
  CHECK(pipe(pipe_ends) == 0);
  hook_test_dispatcher = [](Call& call) {
    if (call.number != SYS_read || call.args[0] != pipe_ends[0]) return Verdict::kPass;
    count(call);
    const timespec pause{.tv_sec = 1};
    raw_syscall(SYS_nanosleep, &pause, nullptr);
    return Verdict::kPass;
  };
  cancel_reader(0);
}

void signals_interrupt_and_restart() {
  CHECK(pipe(pipe_ends) == 0);
  struct sigaction action {};
  const itimerval often{{0, 2000}, {0, 2000}};
  char byte = 0;
  action.sa_handler = [](int) {};
  CHECK(sigaction(SIGALRM, &action, nullptr) == 0 && setitimer(ITIMER_REAL, &often, nullptr) == 0);
  CHECK(read(pipe_ends[0], &byte, 1) == -1 && errno == EINTR);

  action.sa_handler = [](int) {
    static int ticks;
    if (++ticks == 5) CHECK(write(pipe_ends[1], "x", 1) == 1);
  };
  action.sa_flags = SA_RESTART;
  CHECK(sigaction(SIGALRM, &action, nullptr) == 0);
  CHECK(read(pipe_ends[0], &byte, 1) == 1 && byte == 'x');
  // The kernel restarts at the `syscall`, so the dispatcher sees each read once.
  CHECK(counts[SYS_read] == 2 && counts[SYS_write] == 1 && counts[SYS_rt_sigreturn] == 0);
}

void backtrace_crosses_vfork() {
  static bool reached;
  hook_test_dispatcher = [](Call& call) {
    if (call.number != SYS_vfork) return Verdict::kPass;
    _Unwind_Backtrace(
        [](_Unwind_Context* context, void*) {
          reached |= _Unwind_GetRegionStart(context) == reinterpret_cast<uintptr_t>(backtrace_crosses_vfork);
          return _URC_NO_REASON;
        },
        nullptr);
    call.result = -EAGAIN;
    return Verdict::kDone;
  };
  CHECK(vfork() == -1 && errno == EAGAIN && reached);
}

// The rest need HOOK_TEST_DEFER.

// Overwrites the start of a function with `movabs $replacement, %rax; jmp *%rax`, as UCX may.
void divert(void* function, void* replacement) {
  uint8_t jump[12] = {0x48, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xe0};
  std::memcpy(&jump[2], &replacement, sizeof replacement);
  void* page = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(function) & -4096UL);
  CHECK(mprotect(page, 8192, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
  std::memcpy(function, jump, sizeof jump);
}

void earlier_memory_hook_keeps_working() {
  static int diverted;
  const auto replacement = +[](void* address, size_t size) {
    ++diverted;
    return syscall(SYS_munmap, address, size);
  };
  divert(dlsym(RTLD_NEXT, "munmap"), reinterpret_cast<void*>(replacement));
  CHECK(hook_test_install_all() == nullptr);
  CHECK(munmap(mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096) == 0);
  CHECK(diverted == 1 && counts[SYS_munmap] == 1);
}

void earlier_file_hook_is_reported() {
  divert(dlsym(RTLD_NEXT, "rmdir"), reinterpret_cast<void*>(unlink));
  const char* failure = hook_test_install_all();
  CHECK(failure != nullptr && std::strstr(failure, "another hook") != nullptr);
  CHECK(getppid() > 0 && counts[SYS_getppid] == 0);
}

void install_goes_unnoticed() {
  static volatile sig_atomic_t signalled;
  std::signal(SIGCHLD, [](int) { signalled = 1; });
  const int lowest = dup(STDERR_FILENO);
  close(lowest);
  errno = EXDEV;
  CHECK(hook_test_install_all() == nullptr && errno == EXDEV);
  CHECK(!signalled && waitpid(-1, nullptr, __WALL | WNOHANG) == -1 && errno == ECHILD);
  CHECK(dup(STDERR_FILENO) == lowest && counts[SYS_dup] == 1);
}

void install_needs_no_streams_or_sigchld() {
  std::signal(SIGCHLD, SIG_IGN);
  close(STDOUT_FILENO);
  CHECK(hook_test_install_all() == nullptr);
  CHECK(fcntl(STDOUT_FILENO, F_GETFD) == -1 && counts[SYS_fcntl] == 1);
}

#define SCENARIO(name) \
  { #name, name }
constexpr struct {
  std::string_view name;
  void (*run)();
} kScenarios[] = {
    SCENARIO(calls_inside_libc_are_served),
    SCENARIO(syscall_function_is_served),
    SCENARIO(children_start),
    SCENARIO(dispatcher_may_fork),
    SCENARIO(blocked_read_is_cancelled),
    SCENARIO(busy_read_is_cancelled_anywhere),
    SCENARIO(read_is_cancelled_inside_dispatcher),
    SCENARIO(signals_interrupt_and_restart),
    SCENARIO(backtrace_crosses_vfork),
    SCENARIO(earlier_memory_hook_keeps_working),
    SCENARIO(earlier_file_hook_is_reported),
    SCENARIO(install_goes_unnoticed),
    SCENARIO(install_needs_no_streams_or_sigchld),
};

int run(std::string_view name) {
  if (hook_test_failure != nullptr) {
    std::fprintf(stderr, "%s\n", hook_test_failure);
    return 3;
  }
  counts = static_cast<std::atomic<int>*>(
      mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  hook_test_dispatcher = count;
  for (const auto& scenario : kScenarios) {
    if (scenario.name != name) continue;
    scenario.run();
    return 0;
  }
  std::fputs("usage: hook_probe SCENARIO\n", stderr);
  return 2;
}

}  // namespace
}  // namespace headpond::hook

int main(int argc, char** argv) { return headpond::hook::run(argc == 2 ? argv[1] : ""); }
