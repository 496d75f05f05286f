// What LeaseLog::write throws when the pool has no room for the record.
#pragma once

#include "services/base/failure.h"

namespace headpond::services {

class LogFull : public Failure {
 public:
  LogFull() : Failure("cannot note another lease in the pool: " + error_text(ENOSPC)) {}
};

}  // namespace headpond::services
