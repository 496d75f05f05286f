// Who says that a buffer is lost, and gives out epochs. A volume has one primary in each epoch, and raising
// the epoch is what declares that primary lost.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace headpond::services {

enum class Presence : uint8_t {
  kUnknown,  // The arbiter cannot be reached, or never knows.
  kPresent,
  kAbsent,  // The epoch has no primary: not yet, or no longer.
  kEnded,   // The volume was staged out or given up.
};

struct Standing {
  Presence presence = Presence::kUnknown;
  uint64_t epoch = 0;  // No lower than the one asked about.
};

// Any thread may use it. `epoch` is always the highest that the caller knows of.
class Arbiter {
 public:
  virtual ~Arbiter() = default;

  // As the primary: shows that it is there. A higher epoch in the answer means that it has been replaced.
  virtual Standing hold(const std::string& volume, uint64_t epoch) = 0;
  virtual void end(const std::string& volume, uint64_t epoch) = 0;

  // As the holder of a replica.
  virtual Standing watch(const std::string& volume, uint64_t epoch) = 0;
  virtual void forget(const std::string& volume) = 0;

  // Goes on to the next epoch. Of all who try from one epoch, one gets true, and has to see to the takeover.
  // Throws a Failure if the arbiter cannot be reached.
  virtual bool raise(const std::string& volume, uint64_t epoch) = 0;

  // Before the buffer goes.
  virtual void close() = 0;
};

// Knows nothing, and agrees to whatever Slurm or the operator declares.
std::unique_ptr<Arbiter> make_declared_arbiter();

struct ZooKeeperOptions {
  std::string servers;  // HOST:PORT[,HOST:PORT...][/PATH]
  std::chrono::milliseconds timeout;
  std::string password;      // The same for all of a job. Others can neither read nor change its nodes.
  std::string session_path;  // A private file, through which the next daemon takes the session over.
  // An answer of hold() or watch() may have changed. Must not block, or call the arbiter.
  std::function<void()> on_change;
};

// Loads the client library, or throws a Failure. Connects in the background.
std::unique_ptr<Arbiter> make_zookeeper_arbiter(ZooKeeperOptions options);

// Empty if it is a list of servers, and otherwise what is wrong with it.
std::string check_zookeeper_servers(const std::string& servers);

}  // namespace headpond::services
