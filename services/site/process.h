// Running other programs: Slurm's commands, and this one as a job's user.
#pragma once

#include <functional>

#include "services/site/slot.h"

namespace headpond::services {

struct Outcome {
  int status = 0;  // As a shell would give it.
  bool late = false;
  std::string output;
};

inline constexpr uint64_t kNoDeadline = 0;

// Collects the standard output of words[0], an absolute path, and kills it at the deadline. Its standard
// error is ours. `prepare` runs in the child.
Outcome run_program(const std::vector<std::string>& words, const std::vector<std::string>& environment,
                    uint64_t deadline_seconds, const std::function<void()>& prepare = {});

// Runs one of Slurm's commands with no more than it needs of our environment.
Outcome ask_slurm(const std::string& slurm_bin, std::vector<std::string> words);

struct Account {
  std::string name;
  uid_t uid;
  gid_t gid;
};

// For a child of root's.
void become_account(const Account& account);

// For root: runs this program with the account's rights. The output has its errors too.
Outcome run_as(const Account& account, std::vector<std::string> arguments, uint64_t deadline_seconds,
               const std::function<void()>& as_root = {});

// For root: runs `headpond slurm VERB SLOT ARGUMENTS...` with the rights of the slot's user, and nothing of
// ours. The output has its errors too, and cannot be trusted.
Outcome run_as_user(const Slot& slot, const std::string& verb, uint64_t deadline_seconds,
                    const std::vector<std::string>& arguments = {},
                    const std::function<void()>& as_root = {});

// In the form that the plugin reads.
void print_variable(const std::string& name, const std::string& value);

}  // namespace headpond::services
