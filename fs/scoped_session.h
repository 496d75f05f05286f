// A session for the length of a scope.
#pragma once

#include "fs/session.h"

namespace headpond::fs {

class ScopedSession : public Session {
 public:
  explicit ScopedSession(Volume& volume) : error_(begin(volume)) {}
  ScopedSession(const ScopedSession&) = delete;
  ~ScopedSession() { end(); }

  Status error() const { return error_; }

 private:
  Status error_;
};

}  // namespace headpond::fs
