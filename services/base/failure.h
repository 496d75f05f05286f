// How the command and the daemon report what a user has to hear about.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

namespace headpond::services {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kExitStaging = 74;  // EX_IOERR.

// The message says what failed and why, and on further lines what to do.
class Failure : public std::runtime_error {
 public:
  explicit Failure(const std::string& message, int exit_status = kExitFailure)
      : std::runtime_error(message), exit_status_(exit_status) {}

  int exit_status() const { return exit_status_; }

 private:
  int exit_status_;
};

inline std::string error_text(int code) { return std::generic_category().message(code); }

[[noreturn]] inline void fail_with_errno(const std::string& what, int code = errno) {
  throw Failure(what + ": " + error_text(code));
}

}  // namespace headpond::services
