#include "fs/question.h"

#include "fs/journal.h"
#include "fs/os.h"

namespace headpond::fs {
namespace {

Status wait_for_answer(Session& session, const Question& question) {
  const Volume& volume = session.volume();
  constexpr timespec kSlice{0, 100'000'000};
  constexpr Time kMaxAbsence = 60 * os::kNanosecondsPerSecond;
  Desk& desk = volume.at<Desk>(volume.layout().desk);
  for (Time start = os::now(), last_seen = start;;) {
    const uint32_t state = question.state.get();
    if ((state & Question::kPhaseMask) == Question::kAnswered) return question.answer;
    if (volume.stopped()) return EIO;
    if (has_living_owner(volume, desk.lock)) last_seen = os::now();
    if (os::now() - last_seen > kMaxAbsence) return EIO;
    if (session.wait_hook() != nullptr) {
      if (const Status error = session.wait_hook()(os::now() - start)) return error;
    }
    os::wait(question.state, state, &kSlice);
  }
}

}  // namespace

Status want(Session& session, const Ask& ask, std::string_view name) {
  if (session.volume().layout().desk == Offset::kNone) return EIO;
  Question& question = question_of(session.volume(), session.index());
  // The slot's last thread may have died waiting. From here on its answer is not stored.
  question.state.set((question.state.get() | Question::kPhaseMask) + 1);
  question.ask = ask;
  question.name_length = name.copy(question.name, sizeof(question.name));
  return kWanted;
}

Status Asker::ask_wanted() {
  const Volume& volume = session_.volume();
  if (volume.layout().desk == Offset::kNone) return EIO;
  Desk& desk = volume.at<Desk>(volume.layout().desk);
  Question& question = question_of(volume, session_.index());
  question.attempt = attempts_;
  if (attempts_ != UINT16_MAX) ++attempts_;

  // The daemon may need a cut before it can answer.
  Shared<uint32_t>& changing = session_.slot().changing;
  const uint32_t depth = changing.get();
  changing.set(0);

  question.state.set((question.state.get() & ~Question::kPhaseMask) | Question::kAsked);
  desk.asked[session_.index() / 64].fetch_or(uint64_t{1} << session_.index() % 64);
  desk.doorbell.fetch_add(1);
  if (desk.watchers.get() == 0) os::wake(desk.doorbell, 1);
  const Status answer = wait_for_answer(session_, question);

  if (depth != 0) {
    const ChangeScope again(session_);
    changing.set(depth + 1);
  }
  return answer;
}

void Asker::finish() {
  Shared<uint32_t>& call = question_of(session_.volume(), session_.index()).call;
  call.set(call.get() + 1);
}

}  // namespace headpond::fs
