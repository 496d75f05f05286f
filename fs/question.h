// How a call gets what only the daemon can bring: a lease, another node's data, or data that was spilled.
// The daemon's side is services/daemon/receptionist.h.
#pragma once

#include "fs/session.h"

namespace headpond::fs {

// Never leaves fs/. Drop every lock, ask what want() was given, and start again. until_done does so.
inline constexpr Status kWanted = 1004;

enum class Topic : uint8_t { kNames, kContents, kFileLocks, kSpill };
inline constexpr unsigned kTopics = 4;

// It may be handled twice, if the daemon dies meanwhile.
struct Ask {
  Topic topic;
  uint8_t verb;  // These three are the topic's own.
  Node node = Node::kNone;
  uint64_t numbers[4] = {};  // The answer may replace them.
};

// One for each slot.
struct alignas(kLineBytes) Question {
  enum Phase : uint32_t { kIdle, kAsked, kTaken, kAnswered };
  static constexpr uint32_t kPhaseMask = 3;

  Shared<uint32_t> state;  // A futex: the Phase, below a count of questions.
  Shared<uint32_t> call;   // Rises when a call that has asked is over.
  Status answer;
  uint16_t attempt;  // How often this call has asked before.
  uint8_t name_length;
  Ask ask;
  uint64_t numbers[4];  // Of the answer.
  char name[kMaxNameBytes];
};

struct Desk {
  Lock lock;                  // The daemon's, for as long as it answers.
  Shared<uint32_t> doorbell;  // A futex.
  Shared<uint32_t> watchers;  // Of the daemon's threads, those that need no waking.
  alignas(kLineBytes) Shared<uint64_t> asked[(Lock::kOwnerMask + 1) / 64];  // A bit for each slot.
};

inline Question& question_of(const Volume& volume, uint32_t slot) {
  return volume.at<Question>(volume.layout().questions, slot);
}

// Sets the session's question up, and returns kWanted. Locks may be held.
[[gnu::cold]] Status want(Session& session, const Ask& ask, std::string_view name = {});

// The questions of one call. While it lasts, the daemon tries not to take back what it has brought.
class Asker {
 public:
  explicit Asker(Session& session) : session_(session) {}
  Asker(const Asker&) = delete;
  ~Asker() {
    if (attempts_ != 0) [[unlikely]] {
      finish();
    }
  }

  // Both require that no lock is held; a ChangeScope is left for the wait. They give the daemon's answer, or
  // EIO if the volume is stopped or has had no daemon for a minute.
  [[gnu::cold]] Status ask_wanted();
  Status ask(const Ask& ask, std::string_view name = {}) {
    want(session_, ask, name);
    return ask_wanted();
  }

  // Of the last answer.
  uint64_t number(unsigned index) const {
    return question_of(session_.volume(), session_.index()).numbers[index];
  }

 private:
  [[gnu::cold]] void finish();

  Session& session_;
  uint16_t attempts_ = 0;
};

}  // namespace headpond::fs
