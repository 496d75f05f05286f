#include "fs/testing/interrupt.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csetjmp>
#include <csignal>
#include <future>
#include <stdexcept>
#include <thread>
#include <utility>

namespace headpond::fs::testing {
namespace {

thread_local uint64_t steps_left;
thread_local std::jmp_buf death;
thread_local std::function<void()> interruption;

void count_step(const void*) {
  if (steps_left-- != 0) return;
  before_shared_load = before_shared_store = nullptr;
  interruption();
}

// A waiter reads a word or two over and over, and for longer than a thread that only tries for a lock.
void watch_for_waiting(const void* address) {
  constexpr unsigned kRepeats = 90;
  thread_local const void* recent[2];
  thread_local unsigned repeats;
  if (address != recent[0] && address != recent[1]) {
    recent[1] = std::exchange(recent[0], address);
    repeats = 0;
  }
  if (++repeats == kRepeats) steps_left = 0;
  count_step(address);
}

}  // namespace

bool thread_dies_after(Volume& volume, uint64_t stores, const Call& call) {
  bool died = true;
  std::thread([&] {
    User user(volume);
    steps_left = stores;
    interruption = [] { std::longjmp(death, 1); };
    if (setjmp(death) == 0) {
      before_shared_store = count_step;
      call(user);
      died = false;
    }
    before_shared_store = nullptr;
    user.session.forget();
  }).join();
  return died;
}

Child::Child(Volume& volume, uint64_t stores, int signal, const Call& call) : pid_(fork()) {
  if (pid_ < 0) throw std::runtime_error("fork failed");
  if (pid_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  steps_left = stores;
  interruption = [signal] { raise(signal); };
  before_shared_store = count_step;  // Taking a slot and a holder are steps too.
  try {
    User user(volume);
    call(user);
    _exit(0);
  } catch (const std::exception&) {
    std::abort();
  }
}

Child::~Child() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

int Child::wait() {
  int status = 0;
  if (waitpid(pid_, &status, WUNTRACED) != pid_) throw std::runtime_error("waitpid failed");
  if (WIFSTOPPED(status)) return WSTOPSIG(status);
  pid_ = 0;
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

int Child::resume_and_wait() {
  kill(pid_, SIGCONT);
  return wait();
}

bool interleave(uint64_t steps, const std::function<void()>& first, const std::function<void()>& second) {
  constexpr uint64_t kMaxSteps = 20'000;  // For a way of waiting that is not recognized.
  std::promise<void> handed_back;
  const auto run_second = [&] {
    steps_left = kMaxSteps;
    interruption = [&] { handed_back.set_value(); };
    before_shared_load = watch_for_waiting;
    second();
    if (std::exchange(before_shared_load, nullptr) != nullptr) interruption();
  };
  std::jthread other;
  steps_left = steps;
  interruption = [&] {
    const std::future<void> turn = handed_back.get_future();
    other = std::jthread(run_second);
    turn.wait();
  };
  before_shared_load = before_shared_store = count_step;
  first();
  before_shared_load = before_shared_store = nullptr;
  return other.joinable();
}

}  // namespace headpond::fs::testing
