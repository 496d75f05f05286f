// What both ends of a call between daemons see. See docs/nodes.md.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "services/base/failure.h"

namespace headpond::services {

using Deadline = std::chrono::steady_clock::time_point;
inline Deadline deadline_in(std::chrono::steady_clock::duration time) {
  return std::chrono::steady_clock::now() + time;
}

// Each feature numbers its methods from its own base. A released number keeps its meaning.
using Method = uint32_t;
inline constexpr Method kGroupMethods = 16;
inline constexpr Method kSpreadMethods = 100;
inline constexpr Method kReplicationMethods = 200;
inline constexpr Method kFailoverMethods = 300;
inline constexpr Method kLeaseMethods = 400;
inline constexpr Method kContentsMethods = 420;
inline constexpr Method kFileLockMethods = 440;
inline constexpr Method kSeatMethods = 460;
inline constexpr Method kStripeMethods = 480;

inline constexpr size_t kMaxBodyBytes = 1 << 20;  // Of a request or a reply. Bulk data does not count.
inline constexpr size_t kMaxSpans = 1024;         // In one list.
inline constexpr size_t kInlineBytes = 16 << 10;  // Up to this much `readable` travels with the request.

// Lists of memory, each taken as one run of bytes.
using ReadSpans = std::vector<std::string_view>;
using WriteSpans = std::vector<std::span<char>>;

struct CallOptions {
  Deadline deadline;
  // For the handler to pull from and push to. Once the call has ended, however it did, nothing is stored in
  // them, and no pull of them succeeds. After a failure `writable` may hold anything.
  ReadSpans readable;
  WriteSpans writable;
  std::function<bool()> abandon;  // Asked every 50 ms or so. True ends the call as if it had timed out.
};

class CallFailure : public Failure {
 public:
  enum class Kind {
    kUnreachable,  // After this and the next, the handler may or may not have run, or may yet.
    kTimedOut,
    kRefused,   // No proof, another version or recipient, malformed, or too large. No handler ran.
    kNoMethod,  // Nothing serves it there, or not yet.
    kFailed,    // The handler threw. The message and the exit status are its own.
  };

  CallFailure(Kind kind, const std::string& message, int exit_status = kExitFailure)
      : Failure(message, exit_status), kind_(kind) {}

  Kind kind() const { return kind_; }
  bool is_silence() const { return kind_ == Kind::kUnreachable || kind_ == Kind::kTimedOut; }

 private:
  Kind kind_;
};

// A daemon.
struct Peer {
  std::string name;
  std::string address;
  int64_t started_ns = 0;  // Since 1970. Of two that have one name, the later counts.
};

// A call that has proved itself, for as long as its handler runs. Several threads may pull and push at once.
class Incoming {
 public:
  virtual const Peer& caller() const = 0;
  virtual Deadline deadline() const = 0;
  virtual uint64_t readable_bytes() const = 0;
  virtual uint64_t writable_bytes() const = 0;

  // Both move as much as the spans hold, at `offset` in what the caller exposed, or throw a CallFailure.
  // A pull that fails may leave anything in `into`. Neither stores anything once it has ended.
  virtual void pull(uint64_t offset, const WriteSpans& into) = 0;
  virtual void push(uint64_t offset, const ReadSpans& from) = 0;

 protected:
  ~Incoming() = default;
};

// From a request's body to the reply's. It has an ordinary thread to itself, so it may block, and call other
// peers. What it throws goes to the caller.
using Handler = std::function<std::string(std::string_view body, Incoming& incoming)>;

// For protobuf messages.
template <typename Message>
Message parse_message(std::string_view bytes) {
  Message message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    throw CallFailure(CallFailure::Kind::kRefused, "a message between nodes is malformed");
  }
  return message;
}

}  // namespace headpond::services
