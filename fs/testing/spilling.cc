#include "fs/testing/spilling.h"

#include <stdexcept>

#include "fs/scoped_session.h"

namespace headpond::fs::testing {

SpillingVolume::SpillingVolume(bool flushes) {
  options.spills = true;
  options.force_flush = flushes;
  reopen();
  if (const std::string error = start_daemon(cold / "."); !error.empty()) throw std::runtime_error(error);
}

std::string SpillingVolume::start_daemon(const std::string& directory) {
  stop_daemon();
  std::string error;
  ScopedSession session(volume());
  tier = ColdTier::open(session, directory, "spill", error);
  stopping_ = false;
  if (tier != nullptr) clerk_ = std::thread([this] { answer_all(); });
  return error;
}

void SpillingVolume::stop_daemon() {
  if (clerk_.joinable()) {
    stopping_ = true;
    os::ring(volume().at<Desk>(volume().layout().desk).doorbell);
    clerk_.join();
  }
  tier.reset();
}

void SpillingVolume::spill_all(Session& session) {
  while (tier->move_out(session) == 0) continue;
}

uint64_t SpillingVolume::bytes_on_disk() const {
  struct stat status;
  return ::stat(tier->path().c_str(), &status) == 0 ? status.st_blocks * 512 - kBlockBytes : 0;
}

Status SpillingVolume::answer(Session& session, const Ask& ask) {
  if (SpillVerb{ask.verb} == SpillVerb::kMakeRoom) return tier->make_room(session, ask.numbers[0]);
  const Handle file(volume(), ask.node);
  uint64_t end = 0;
  const Status status = tier->bring_back(session, file, ask.numbers[0], max_level, end);
  const bool shows = status != 0 && SpillVerb{ask.verb} == SpillVerb::kShow;
  return shows ? tier->show(session, file, ask.numbers[0]) : status;
}

void SpillingVolume::answer_all() {
  ScopedSession session(volume());
  Desk& desk = volume().at<Desk>(volume().layout().desk);
  for (uint32_t rung = desk.doorbell.get(); !stopping_; rung = desk.doorbell.get()) {
    for (uint32_t slot = 0; slot < volume().header().slots_used.get(); ++slot) {
      Question& question = question_of(volume(), slot);
      const uint32_t state = question.state.get();
      if ((state & Question::kPhaseMask) != Question::kAsked) continue;
      question.answer = answer(session, Ask(question.ask));
      question.state.replace(state, state | Question::kAnswered);
      os::wake(question.state, 1);
    }
    os::wait(desk.doorbell, rung, nullptr);
  }
}

}  // namespace headpond::fs::testing
