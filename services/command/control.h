// The command's side of a buffer: starting its keeper, and asking things of its daemon.
#pragma once

#include "services/buffer/home.h"
#include "services/buffer/protocol.h"

namespace headpond::services {

class Control {
 public:
  explicit Control(Home home) : home_(std::move(home)) {}

  const Home& home() const { return home_; }

  // Both need the gate, and return once the buffer is ready.
  void start(const Record& record);
  void revive_if_dead();

  // Nothing if no daemon answered: the buffer is gone or dead, or its daemon died meanwhile.
  // If the reply says that the buffer has stopped, its processes have ended too. On a terminal it shows
  // the progress of what it waits for.
  std::optional<Reply> ask(Request request);

  // Needs the gate if the buffer may be dead. Goes on through deaths of the daemon.
  Reply stop(bool discard);

  // Nothing if the buffer is gone.
  std::optional<BufferStatus> status(bool record_only = false);

 private:
  void spawn_keeper(bool resume);

  Home home_;
  pid_t keeper_ = 0;  // If it is our child.
};

}  // namespace headpond::services
