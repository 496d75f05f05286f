// A buffer's end, when other nodes may still need its part of the shared tree. See docs/failover.md.
#pragma once

#include <atomic>

#include "services/buffer/protocol.h"
#include "services/sharing/seats/seating.h"

namespace headpond::services {

// Any thread may use it.
class Departure {
 public:
  // `tend` is called about once a second while it waits for the others' stage-outs.
  Departure(Seating& seats, std::string buffer, std::function<void(Reply&)> tend)
      : seats_(seats), buffer_(std::move(buffer)), tend_(std::move(tend)) {}

  void end_programs(const Record& record);  // Says that this node's have ended.
  // Waits for those of all that answer, or until this node runs one again.
  void await_others(const std::function<bool()>& gives_up);

  // Ends this node's programs, and returns whether those of all that answer have ended. It waits for that if
  // the buffer ends with its job.
  bool await_programs(const Record& record);
  void explain_stay(const Record& record, Reply& reply) const;  // After false.
  // For a buffer whose daemon could not join the others that it shares the tree with.
  void explain_exile(const std::string& log_path, Reply& reply) const;

  void note_stage_out(bool has_failed);  // Of shared files.
  // Waits for the others'. After false the buffer must be kept, and the reply says why, unless it
  // `has_reason`.
  bool await_stage_outs(const Record& record, bool has_reason, Reply& reply);

  // When the buffer is removed. After a last try, its pool may be opened again together with the others.
  void leave() {
    if (!is_last_try_) seats_.leave();
  }

  // For Slurm: the daemon will end, whatever becomes of the stage-out.
  void make_last_try() { is_last_try_ = true; }
  void give_up() { seats_.set_progress(Progress::kGivenUp); }
  std::vector<std::string> silent() const;

  // For a buffer that is kept. Waits a second for the others to let it take another step, and says so once.
  bool may_go_on();

  void interrupt() { is_interrupted_ = true; }  // For good.
  bool is_interrupted() const { return is_interrupted_; }

 private:
  Outlook await(Progress progress, const std::function<void()>& tend);
  Outlook outlook() const;

  Seating& seats_;
  const std::string buffer_;
  const std::function<void(Reply&)> tend_;
  std::atomic<bool> is_last_try_ = false, is_interrupted_ = false;
  std::atomic<Progress> tried_ = Progress::kRunning;
};

}  // namespace headpond::services
