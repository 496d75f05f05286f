// The processes of a run. Each is this program, started as a worker, and takes steps only in its turn.
#pragma once

#include "tests/differential/run.h"

namespace headpond::differential {

inline constexpr char kWorkerOption[] = "--worker";

// Makes the board and the mailboxes, which every worker inherits. Null on failure.
Board* make_board();

// A free place on the board, made ready for a process. There is always one for a visitor.
size_t enrol(Board& board, bool preloaded);
size_t count_workers(const Board& board);

// The arguments of an exec that starts a worker.
class Launch {
 public:
  Launch(const Board& board, size_t worker);
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  static constexpr const char* kProgram = "/proc/self/exe";
  std::vector<char*> arguments, environment;

 private:
  std::string index_, preload_;
};

// Returns when the worker has obeyed, or false if it died instead. One that was to end has closed its files.
bool give_turn(Worker& worker, Worker::Order order, uint64_t steps = 0);

// The life of a worker: in a forked child, and in a new program.
[[noreturn]] void work(Run& run);
[[noreturn]] void work_after_exec(size_t worker);

// Runs a whole sequence from a board that is set up. Returns how it ended: empty if it ran to its end.
std::string conduct(Board& board, uint64_t steps);

}  // namespace headpond::differential
