// usage: kill-writers SEED KILLS [DIRECTORY]      (default: $HEADPOND_DIR; it must be empty)
//
// Kills one writer after another at a random moment. After each kill the others must go on, and the dead
// one's last rename must be whole or absent. Now and then a writer is only stopped for a while, and must go
// on unharmed. The tree that they leave stays, for checking.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <random>

#include "tests/kill/writer.h"

namespace headpond::kill_test {
namespace {

constexpr int kWriters = 4;
constexpr int kPatienceSeconds = 60;

class Team {
 public:
  explicit Team(uint64_t seed) : random_(seed) {
    void* memory =
        mmap(nullptr, kWriters * sizeof(Slot), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) fail("mmap");
    slots_ = static_cast<Slot*>(memory);
    for (int i = 0; i < kDirectories; ++i) {
      if (mkdir(("d" + std::to_string(i)).c_str(), 0755) != 0) fail("mkdir");
    }
    for (int i = 0; i < kWriters; ++i) {
      slots_[i].index = i;
      if (close(creat(token_path(slots_[i], 0).c_str(), 0644)) != 0) fail("make a token");
      start(i);
    }
  }

  // Writer 0 is spared until the end, so one process lives through every death.
  void replace_one() {
    usleep(random_() % 2000);
    const int victim = 1 + static_cast<int>(random_() % (kWriters - 1));
    if (random_() % 50 == 0) pause_one();
    end(victim);
    for (int i = 0; i < kWriters; ++i) {
      if (i != victim) await_progress(i);
    }
    start(victim);
  }

  // Returns the number of operations that were done.
  uint64_t end_all() {
    uint64_t operations = 0;
    for (int i = 0; i < kWriters; ++i) {
      end(i);
      operations += slots_[i].operations;
    }
    return operations;
  }

 private:
  void start(int i) {
    const uint64_t seed = random_();
    const pid_t parent = getpid();
    pids_[i] = fork();
    if (pids_[i] < 0) fail("fork");
    if (pids_[i] > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    write_until_killed(slots_[i], seed);
  }

  // For longer than anyone waits after a death. If it were robbed of a lock, two writers would hold it.
  void pause_one() {
    const pid_t pid = pids_[random_() % kWriters];
    if (kill(pid, SIGSTOP) != 0) fail("stop");
    usleep(150'000);
    if (kill(pid, SIGCONT) != 0) fail("continue");
  }

  void end(int i) {
    int status = 0;
    if (kill(pids_[i], SIGKILL) != 0 || waitpid(pids_[i], &status, 0) != pids_[i]) fail("kill");
    if (status != SIGKILL) fail("a writer ended by itself, with wait status " + std::to_string(status));
    Slot& slot = slots_[i];
    const bool stayed = has_token(slot, slot.token);
    const bool moved = has_token(slot, slot.token + 1);
    if (stayed == moved)
      fail(moved ? "a killed rename left both names" : "a killed rename left neither name");
    if (moved) ++slot.token;
  }

  static bool has_token(const Slot& slot, uint64_t count) {
    struct stat status {};
    if (stat(token_path(slot, count).c_str(), &status) != 0) return false;
    if (status.st_nlink != 1) fail("a killed rename left a wrong link count");
    return true;
  }

  // Several operations, since the first may have been nearly over when the victim died.
  void await_progress(int i) {
    const uint64_t goal = slots_[i].operations + 20;
    const time_t deadline = time(nullptr) + kPatienceSeconds;
    while (slots_[i].operations < goal) {
      int status = 0;
      if (waitpid(pids_[i], &status, WNOHANG) != 0) {
        fail("a writer ended by itself, with wait status " + std::to_string(status));
      }
      if (time(nullptr) > deadline) fail("a writer is stuck after another's death");
      usleep(200);
    }
  }

  std::mt19937_64 random_;
  Slot* slots_;
  std::array<pid_t, kWriters> pids_{};
};

}  // namespace
}  // namespace headpond::kill_test

int main(int argc, char** argv) {
  using namespace headpond::kill_test;
  const char* directory = argc == 4 ? argv[3] : std::getenv("HEADPOND_DIR");
  if (argc < 3 || argc > 4 || directory == nullptr) fail("usage: kill-writers SEED KILLS [DIRECTORY]");
  if (chdir(directory) != 0) fail(directory);
  Team team(std::strtoull(argv[1], nullptr, 10));
  const long kills = std::strtol(argv[2], nullptr, 10);
  for (long done = 0; done < kills; ++done) team.replace_one();
  std::printf("%ld kills, %zu operations\n", kills, team.end_all());
}
