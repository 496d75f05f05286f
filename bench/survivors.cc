// usage: headpond run -- survivors-bench [KILLS]
//
// How long a survivor waits when a process is killed in the middle of a call. For each kind of call, a victim
// repeats it until it is killed at a random moment. The time is from just before the SIGKILL until the
// survivor has made the same call on the same files, so it includes the victim's dying.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <vector>

namespace {

int must(long result, const char* what) {
  if (result >= 0) return static_cast<int>(result);
  std::fprintf(stderr, "survivors-bench: cannot %s: %s\n", what, std::strerror(errno));
  _exit(1);
}

int open_file(const char* name) { return must(open(name, O_RDWR | O_CREAT, 0644), "open a file"); }

void exchange_names() { must(renameat2(AT_FDCWD, "one", AT_FDCWD, "other", RENAME_EXCHANGE), "rename"); }

void rewrite_file() {
  static const std::vector<char> bytes(1 << 20, 'w');
  const int file = open_file("one");
  must(ftruncate(file, 0), "truncate");
  must(write(file, bytes.data(), bytes.size()), "write");
  close(file);
}

// Nearly all of the victim's time is spent holding the lock.
void hold_file_lock() {
  const int file = open_file("one");
  must(flock(file, LOCK_EX), "lock");
  for (int round = 0; round < 100; ++round) must(pwrite(file, "x", 1, 0), "write");
  close(file);
}

double wait_after_kill(void (*call)(), useconds_t delay) {
  int started[2];
  must(pipe(started), "make a pipe");
  const pid_t victim = must(fork(), "fork");
  if (victim == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    call();
    must(write(started[1], "", 1), "write to a pipe");
    for (;;) call();
  }
  close(started[1]);
  char byte;
  if (read(started[0], &byte, 1) != 1) _exit(1);
  close(started[0]);
  usleep(delay);

  const auto start = std::chrono::steady_clock::now();
  must(kill(victim, SIGKILL), "kill");
  call();
  const std::chrono::duration<double, std::milli> waited = std::chrono::steady_clock::now() - start;
  waitpid(victim, nullptr, 0);
  return waited.count();
}

}  // namespace

int main(int argc, char** argv) {
  const char* directory = std::getenv("HEADPOND_DIR");
  const long kills = argc == 2 ? std::strtol(argv[1], nullptr, 10) : 500;
  if (directory == nullptr || argc > 2 || kills < 1) {
    std::fputs("usage: headpond run -- survivors-bench [KILLS]\n", stderr);
    return 2;
  }
  must(chdir(directory), "enter the buffer");
  close(open_file("one"));
  close(open_file("other"));

  std::mt19937 random(1);
  std::puts("| Killed during | Median, ms | 99th percentile | Longest |\n|---|---|---|---|");
  for (const auto& [name, call] :
       {std::pair{"rename", &exchange_names}, std::pair{"truncate and 1 MiB write", &rewrite_file},
        std::pair{"writes under flock", &hold_file_lock}}) {
    std::vector<double> waits(kills);
    for (double& wait : waits) wait = wait_after_kill(call, random() % 1000);
    std::ranges::sort(waits);
    std::printf("| %s | %.2f | %.2f | %.2f |\n", name, waits[kills / 2], waits[kills * 99 / 100],
                waits.back());
  }
}
