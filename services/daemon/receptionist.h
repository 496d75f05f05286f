// Answers the questions of calls on the volume. See fs/question.h.
#pragma once

#include <array>
#include <condition_variable>
#include <functional>
#include <latch>
#include <mutex>
#include <string>
#include <thread>

#include "fs/question.h"

namespace headpond::services {

// A call that has asked.
struct AskingCall {
  const fs::Shared<uint32_t>* word = nullptr;
  uint32_t value = 0;

  bool is_over() const { return word == nullptr || word->get() != value; }
};

struct Inquiry {
  fs::Ask ask;  // Its numbers go back with the answer.
  std::string name;
  unsigned attempt = 0;
  AskingCall call;
};

// Each question has a thread to itself, so answering may block, and may ask questions of its own.
class Receptionist {
 public:
  using Answer = std::function<fs::Status(Inquiry&)>;  // What it throws is logged, and gives EIO.
  using Answers = std::array<Answer, fs::kTopics>;     // By Topic. An empty one gives EIO.

  Receptionist(fs::Volume& volume, Answers answers);
  ~Receptionist();  // Waits for the answers that are under way.

 private:
  void add_thread();
  void work();
  void watch();
  bool has_questions() const;
  bool take(uint32_t& slot, uint32_t& state);
  void answer(uint32_t slot, uint32_t state);

  fs::Volume& volume_;
  fs::Desk& desk_;
  const Answers answers_;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  unsigned threads_ = 0, idle_ = 0;
  std::thread presence_;
};

}  // namespace headpond::services
