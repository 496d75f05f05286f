// Where buffers live: one private directory for each, under the runtime directory.
#pragma once

#include <optional>

#include "services/base/descriptor.h"
#include "services/buffer/record.h"

namespace headpond::services {

// $HEADPOND_RUNTIME_DIR, or this user's directory on /dev/shm. Made if missing; refused if it is another's.
std::string runtime_directory();

// The same on every node, for one user and name.
std::string default_mount_path(const std::string& name);

// A buffer's directory, with its record, state file, control socket, log and three locks. The kernel drops
// a dead process's locks, so they always tell the truth.
class Home {
 public:
  explicit Home(std::string path) : path_(std::move(path)) {}

  static Home named(const std::string& name);  // Refuses a name that could not be a buffer's.
  static std::vector<Home> all();              // Those with a record, by name.

  const std::string& path() const { return path_; }
  std::string name() const;
  std::string state_path() const { return path_ + "/state"; }
  std::string pool_path() const { return path_ + "/pool"; }
  std::string log_path() const { return path_ + "/log"; }

  // The buffer exists for as long as its record does.
  std::optional<Record> read_record() const;
  void write_record(const Record& record) const;

  // The daemon's background transfers, by id.
  SavedTransfers read_transfers() const;
  void write_transfers(const SavedTransfers& transfers) const;

  // The gate is held to start, join or leave a buffer. Waits for it. Without `create`, returns no descriptor
  // if the directory has gone.
  Descriptor lock_gate(bool create) const;
  bool is_gate_locked() const;

  // Users are the `run` commands that share the buffer. Each is one until it closes the descriptor.
  Descriptor become_user() const;
  bool has_users() const;
  static bool has_other_users(const Descriptor& user);
  void wait_for_no_users() const;

  // Held by the keeper and the daemon. No descriptor if another has it.
  Descriptor try_lock_service() const;
  // Open it before asking the daemon to stop, and wait on it afterwards.
  Descriptor open_service() const;
  static void wait_for_end_of(const Descriptor& service);

  Descriptor listen() const;
  Descriptor connect() const;  // No descriptor if nobody listens.

  // Removes the directory and all that is in it.
  void remove() const;

 private:
  std::string path_;
};

}  // namespace headpond::services
