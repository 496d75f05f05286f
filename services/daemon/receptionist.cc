#include "services/daemon/receptionist.h"

#include "fs/lock.h"
#include "fs/os.h"
#include "services/base/volume_access.h"
#include "services/daemon/log.h"

namespace headpond::services {
namespace {

using fs::Question;

constexpr unsigned kMaxThreads = 192;
constexpr unsigned kLastingThreads = 2;

constexpr uint32_t in_phase(uint32_t state, Question::Phase phase) {
  return (state & ~Question::kPhaseMask) | phase;
}

}  // namespace

Receptionist::Receptionist(fs::Volume& volume, Answers answers)
    : volume_(volume), desk_(volume.at<fs::Desk>(volume.layout().desk)), answers_(std::move(answers)) {
  desk_.watchers.set(0);
  // What a daemon before this one had taken on.
  for (uint32_t slot = 0; slot < volume.header().slots_used.get(); ++slot) {
    fs::Shared<uint32_t>& word = fs::question_of(volume, slot).state;
    const uint32_t state = word.get();
    word.replace(in_phase(state, Question::kTaken), in_phase(state, Question::kAsked));
    desk_.asked[slot / 64].fetch_or(uint64_t{1} << slot % 64);
  }
  presence_ = std::thread([this] {
    const fs::LockScope present(session_of(volume_), desk_.lock);
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopping_ && threads_ == 0; });
  });
  const std::lock_guard lock(mutex_);
  add_thread();
}

Receptionist::~Receptionist() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  fs::os::ring(desk_.doorbell);
  presence_.join();
}

// Requires the mutex.
void Receptionist::add_thread() {
  try {
    std::thread([this] { work(); }).detach();
    ++threads_;
    ++idle_;
  } catch (const std::system_error& error) {
    write_log(std::string("cannot start a thread to answer calls: ") + error.what());
  }
}

void Receptionist::work() {
  constexpr timespec kIdleLife{5, 0};
  for (bool was_idle = false;;) {
    const uint32_t rung = desk_.doorbell.get();
    uint32_t slot = 0, state = 0;
    const bool took = take(slot, state);
    std::unique_lock lock(mutex_);
    if (!took && (stopping_ || (was_idle && idle_ > kLastingThreads))) {
      --idle_;
      --threads_;
      return changed_.notify_all();
    }
    if (took && --idle_ == 0 && threads_ < kMaxThreads) add_thread();
    lock.unlock();
    if (took) {
      if (has_questions()) fs::os::ring(desk_.doorbell, 1);
      answer(slot, state);
      watch();
    } else {
      fs::os::wait(desk_.doorbell, rung, &kIdleLife);
    }
    was_idle = !took && desk_.doorbell.get() == rung;
  }
}

// One question is often followed by the next. An asker that sees a watcher wakes nobody, so whoever takes a
// question wakes another thread if more are left.
void Receptionist::watch() {
  constexpr std::chrono::microseconds kMaxWatch{60};
  if (!desk_.watchers.replace(0, 1)) return;
  const auto end = std::chrono::steady_clock::now() + kMaxWatch;
  while (!has_questions() && std::chrono::steady_clock::now() < end) std::this_thread::yield();
  desk_.watchers.fetch_and(0);
}

bool Receptionist::has_questions() const {
  const std::span asked(desk_.asked, (volume_.header().slots_used.get() + 63) / 64);
  return std::ranges::any_of(asked, [](const auto& word) { return word.get() != 0; });
}

bool Receptionist::take(uint32_t& slot, uint32_t& state) {
  const uint32_t words = (volume_.header().slots_used.get() + 63) / 64;
  for (uint32_t word = 0; word < words; ++word) {
    while (const uint64_t bits = desk_.asked[word].get()) {
      const uint64_t bit = bits & -bits;
      if ((desk_.asked[word].fetch_and(~bit) & bit) == 0) continue;
      slot = word * 64 + std::countr_zero(bit);
      fs::Shared<uint32_t>& own = fs::question_of(volume_, slot).state;
      state = in_phase(own.get(), Question::kTaken);
      if (own.replace(in_phase(state, Question::kAsked), state)) return true;
    }
  }
  return false;
}

void Receptionist::answer(uint32_t slot, uint32_t state) {
  Question& question = fs::question_of(volume_, slot);
  Inquiry inquiry{question.ask,
                  {question.name, question.name_length},
                  question.attempt,
                  {&question.call, question.call.get()}};
  fs::Status status = EIO;
  const unsigned topic = fs::raw(inquiry.ask.topic);
  try {
    // If the state has moved on, the asker has died, and what was copied may be half of another question.
    if (question.state.get() == state && topic < answers_.size() && answers_[topic])
      status = answers_[topic](inquiry);
  } catch (const std::exception& error) {
    write_log(std::string("a call gets EIO: ") + error.what());
  }
  {
    const std::lock_guard lock(mutex_);  // Keeps a late answer from landing on the next one.
    ++idle_;
    if (question.state.get() != state) return;
    question.answer = status;
    std::ranges::copy(inquiry.ask.numbers, question.numbers);
    question.state.replace(state, in_phase(state, Question::kAnswered));
  }
  fs::os::wake(question.state, 1);
}

}  // namespace headpond::services
