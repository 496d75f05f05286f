#include "tests/differential/crew.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <ctime>

namespace headpond::differential {
namespace {

using Order = Worker::Order;

Board* map_board() {
  void* memory =
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, kBoardDescriptor, 0);
  return memory == MAP_FAILED ? nullptr : static_cast<Board*>(memory);
}

bool move_descriptor(int from, int to) { return dup2(from, to) == to && close(from) == 0; }

// A process that has ended counts whether or not its parent has waited for it.
bool ends_within(pid_t pid, int milliseconds) {
  pollfd process{static_cast<int>(syscall(SYS_pidfd_open, pid, 0)), POLLIN, 0};
  if (process.fd < 0) return errno == ESRCH;
  const bool ended = poll(&process, 1, milliseconds) == 1;
  close(process.fd);
  return ended;
}

[[noreturn]] void leave(Run& run) {
  const Order order = run.self().order;
  unmap_all(run);
  describe_descriptors(run);
  if (order == Order::kClearUp) describe_and_remove_tree(run);
  run.write_down(order == Order::kDie ? "\nkilled" : "\nSYS_exit_group(0) = 0");
  sem_post(&run.self().done);
  if (order == Order::kDie) raise(SIGKILL);
  _exit(0);
}

void obey(Run& run) {
  Worker& self = run.self();
  if (self.order != Order::kStep) leave(run);
  while (self.steps_left > 0) {
    --self.steps_left;
    run.take_step();
  }
  sem_post(&self.done);
}

void await_turn(Run& run) {
  while (sem_wait(&run.self().turn) != 0) continue;
  run.write_down("\nprocess " + std::to_string(run.worker) + (run.self().preloaded ? ":" : ", no preload:"));
}

Worker& any_worker(Board& board) {
  for (;;) {
    Worker& worker = board.workers[random_below(board, kMostWorkers)];
    if (worker.pid != 0) return worker;
  }
}

// Returns the worker that died, if one did.
const Worker* deal_turns(Board& board, uint64_t steps) {
  while (steps > 0) {
    Worker& worker = any_worker(board);
    const uint64_t share = std::min(steps, 1 + random_below(board, board.most_residents > 1 ? 8 : 100));
    const bool ends = count_workers(board) > 1 && random_below(board, 100) < 3;
    const Order ending = random_below(board, 2) == 0 ? Order::kExit : Order::kDie;
    if (!give_turn(worker, ends ? ending : Order::kStep, share)) return &worker;
    steps -= share;
  }
  for (size_t left = count_workers(board); left > 0; --left) {
    Worker& worker = any_worker(board);
    if (!give_turn(worker, left > 1 ? Order::kExit : Order::kClearUp)) return &worker;
  }
  return nullptr;
}

void empty_mailboxes() {
  char byte = 0;
  for (size_t worker = 0; worker < kMostWorkers; ++worker)
    recv(mailbox_output(worker), &byte, 1, MSG_DONTWAIT);
}

}  // namespace

Board* make_board() {
  if (!move_descriptor(memfd_create("board", 0), kBoardDescriptor)) return nullptr;
  for (size_t worker = 0; worker < kMostWorkers; ++worker) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) != 0 || !move_descriptor(ends[0], mailbox_input(worker)) ||
        !move_descriptor(ends[1], mailbox_output(worker)))
      return nullptr;
  }
  return ftruncate(kBoardDescriptor, sizeof(Board)) == 0 ? map_board() : nullptr;
}

size_t enrol(Board& board, bool preloaded) {
  const size_t index = std::ranges::find(board.workers, 0, &Worker::pid) - board.workers.begin();
  Worker& worker = board.workers.at(index);
  worker = {.preloaded = preloaded};
  sem_init(&worker.turn, 1, 0);
  sem_init(&worker.done, 1, 0);
  return index;
}

size_t count_workers(const Board& board) {
  return kMostWorkers - std::ranges::count(board.workers, 0, &Worker::pid);
}

Launch::Launch(const Board& board, size_t worker)
    : index_(std::to_string(worker)), preload_(std::string("LD_PRELOAD=") + board.preload) {
  arguments = {const_cast<char*>("differential"), const_cast<char*>(kWorkerOption), index_.data(), nullptr};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("LD_PRELOAD=")) environment.push_back(*variable);
  }
  if (board.workers[worker].preloaded) environment.push_back(preload_.data());
  environment.push_back(nullptr);
}

bool give_turn(Worker& worker, Order order, uint64_t steps) {
  worker.order = order;
  worker.steps_left = steps;
  sem_post(&worker.turn);
  for (;;) {
    timespec deadline{};
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_nsec += 100'000'000;
    deadline = {deadline.tv_sec + deadline.tv_nsec / 1'000'000'000, deadline.tv_nsec % 1'000'000'000};
    if (sem_clockwait(&worker.done, CLOCK_MONOTONIC, &deadline) == 0) break;
    if (!ends_within(worker.pid, 0)) continue;
    if (sem_trywait(&worker.done) == 0) break;
    return false;
  }
  if (order == Order::kStep) return true;
  ends_within(worker.pid, -1);
  worker.pid = 0;
  return true;
}

void work(Run& run) {
  alarm(run.board.patience_seconds);
  for (;;) {
    await_turn(run);
    obey(run);
  }
}

void work_after_exec(size_t worker) {
  Board* board = map_board();
  if (board == nullptr || worker >= kMostWorkers) _exit(2);
  Run run(*board, worker);
  alarm(board->patience_seconds);
  await_turn(run);
  board->root_inode == 0 ? run.make_root() : run.take_stock();
  obey(run);
  work(run);
}

std::string conduct(Board& board, uint64_t steps) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  board.workers = {};
  board.mail = {};
  Worker& first = board.workers[enrol(board, board.routes != Routes::kMount)];
  const Launch launch(board, 0);
  const pid_t group = fork();
  if (group < 0) return std::string("cannot fork: ") + std::strerror(errno);
  if (group == 0) {
    setpgid(0, 0);
    execve(Launch::kProgram, launch.arguments.data(), launch.environment.data());
    _exit(2);
  }
  first.pid = group;
  const Worker* dead = deal_turns(board, steps);
  std::string ending;
  if (dead != nullptr) kill(-group, SIGKILL);
  int status = 0;
  for (pid_t pid = 0; (pid = wait(&status)) > 0;) {
    if (dead == nullptr || pid != dead->pid) continue;
    ending = WIFSIGNALED(status) ? std::string("killed: ") + strsignal(WTERMSIG(status))
                                 : "exit " + std::to_string(WEXITSTATUS(status));
  }
  empty_mailboxes();
  return dead != nullptr && ending.empty() ? "a process died" : ending;
}

}  // namespace headpond::differential
